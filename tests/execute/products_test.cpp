#include <fmt/format.h>

#include "execute/executor.h"
#include "fusewright/builder.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "simplify/adapt_products.h"
#include "simplify/arrange_weights.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<double> referenceOf(const std::string& text, const std::vector<Argument>& arguments) {
  return elementsOf(runReference(parseFusion(text).graph(), arguments, {})[0]);
}

Tensor counting(const Lengths& shape) {
  return tabulate(F32, shape, [](int64_t place) { return static_cast<double>(place + 1); });
}

TEST(Products, HaveTheValuesOfTheirDefinitions) {
  EXPECT_THAT(
      referenceOf("fusion f(a: f32[2, 3], b: f32[3, 2], c: f32[2]) { return matmul(a, b, c) }",
                  {counting({2, 3}), counting({3, 2}), counting({2})}),
      ElementsAre(23, 30, 50, 66));
  EXPECT_THAT(referenceOf("fusion f(a: f32[3]) { return matmul(a, a) }", {counting({3})}),
              ElementsAre(14));
  EXPECT_THAT(
      referenceOf("fusion f(x: f32[1, 2, 4], w: f32[2, 1, 2], b: f32[2]) {\n"
                  "  return convolution(x, w, b, stride=3, padding=1, dilation=2, groups=2) }",
                  {counting({1, 2, 4}), counting({2, 1, 2}), counting({2})}),
      ElementsAre(5, 4, 26, 23));
}

TEST(Products, RefuseOperandsThatDoNotFit) {
  const auto building = [](const std::string& call) {
    return [=] {
      parseFusion("fusion f(a: f32[2, 3, 4], b: f32[5, 4, 3], h: f16[4]) { return " + call + " }");
    };
  };
  EXPECT_THAT(building("matmul(a, a)"), throwsWith<UserError>("differ in length: 4 must equal 3"));
  EXPECT_THAT(building("matmul(a, b)"), throwsWith<UserError>("do not broadcast: [2] and [5]"));
  EXPECT_THAT(building("matmul(a, h)"), throwsWith<UserError>("'a' is f32 and 'h' is f16"));
  EXPECT_THAT(building("matmul(a, 2)"), throwsWith<UserError>("needs axes"));
  EXPECT_THAT(building("convolution(a, b)"), throwsWith<UserError>("lacks the channels"));
  EXPECT_THAT(building("convolution(a, a, dilation=2)"), throwsWith<UserError>("reach outside"));
  EXPECT_THAT(building("convolution(a, a, stride=0)"), throwsWith<UserError>("at least 1"));
  EXPECT_THAT(building("convolution(a, a, padding=[1, 1])"),
              throwsWith<UserError>("has 2 numbers"));
}

TEST(Products, PrintAsTextThatParsesToTheSame) {
  const std::string printed =
      printFusion(parseFusion(R"(fusion f(x: f16[n, 4, 9, m], w: f16[6, 2, 3, 3], b: f16[6]) {
    y = convolution(x, w, b, stride=[2, 1], padding=1, groups=2)
    return matmul(transpose(y, 1, 3), b[:, None] * b, b), matmul(y, transpose(y, 2, 3)), matmul(f32(b), f32(b), tf32=true, pad=false)
  })"));
  EXPECT_THAT(printed,
              testing::HasSubstr("stride=[2, 1], padding=[1, 1], dilation=[1, 1], groups=2"));
  EXPECT_THAT(printed, testing::HasSubstr(", tf32=true, pad=false)"));
  EXPECT_EQ(printFusion(parseFusion(printed)), printed);
}

TEST(Products, ReadViewsWhereTheyAreAndWriteTheirOutputs) {
  EXPECT_THAT(schedulersOf(planOf(R"(fusion f(x: bf16[8, 16, 64], w: bf16[96, 64], b: bf16[128]) {
    y = matmul(x, transpose(w, 0, 1), b[32:])
    return y, matmul(y[:, :, :32], transpose(y[:, :, 32:64], 1, 2))
  })")),
              IsEmpty());
  EXPECT_THAT(schedulersOf(planOf(R"(fusion f(x: f16[2, 9, 9, 8], w: f16[16, 3, 3, 8]) {
    y = convolution(permute(x, [0, 3, 1, 2]), permute(w, [0, 3, 1, 2]))
    return y as nhwc
  })")),
              IsEmpty());
}

TEST(Products, CopyWhatALibraryCannotRead) {
  for (const char* operand : {"x[1:9, 1:9]", "x[:8, ::2]", "flip(x[:8, :8], [0])"}) {
    const std::string text =
        fmt::format("fusion f(x: f32[16, 16], w: f32[8, 8]) {{ return matmul({}, w) }}", operand);
    EXPECT_EQ(planOf(text).steps.size(), 1) << operand;
  }
}

TEST(Products, GiveAGpuNoOddChannelsIn16Bits) {
  const auto call_for = [](const Lengths& filters, int stride) {
    const std::string text = fmt::format(
        "fusion f(x: f16[2, {1}, 9, 7], w: f16[{0}, {1}, {2}, {2}], b: f16[{0}]) {{\n"
        "return convolution(x, w, b, stride={3}) }}",
        filters[0], filters[1], filters[2], stride);
    agreed(text,
           {wholeNumbers(F16, {2, filters[1], 9, 7}), wholeNumbers(F16, filters),
            wholeNumbers(F16, {filters[0]})},
           closely());
    RewriteContext on_gpu{.guards = SizeGuards()};
    const Graph graph = adaptProducts(parseFusion(text).graph(), on_gpu);
    return graph[llvm::find_if(graph.nodes, std::mem_fn(&Node::isProduct))->operands[1]].shape;
  };
  EXPECT_THAT(call_for({6, 3, 3, 3}, 2), ElementsAre(6, 4, 3, 3));
  EXPECT_THAT(call_for({6, 9, 3, 3}, 1), ElementsAre(6, 16, 3, 3));
  // Windows that tile the input are the rows of a matrix.
  EXPECT_THAT(call_for({6, 3, 4, 4}, 4), ElementsAre(48, 6));
  EXPECT_THAT(call_for({6, 3, 2, 2}, 2), ElementsAre(6, 4, 2, 2));
}

/// The shapes of the matmuls that a GPU's library gets.
std::vector<Shape> matmulsOnGpu(const std::string& text) {
  const Program program(parseFusion(text).graph());
  std::vector<Shape> shapes;
  for (const Node& node : program.graph.nodes) {
    if (node.kind == NodeKind::Matmul) shapes.push_back(node.shape);
  }
  return shapes;
}

TEST(Products, WithASideOfOneAreReductionsOnAGpu) {
  for (const char* product : {"x[:1], w", "x, w[:, :1]", "x[:, :1], w[:1]"}) {
    const std::string text =
        fmt::format("fusion f(x: f16[8, 8], w: f16[8, 8]) {{ return matmul({}) }}", product);
    EXPECT_THAT(matmulsOnGpu(text), IsEmpty()) << product;
  }
}

TEST(Products, OfAFewRowsConvertTheirWeightsInOneReductionOnACpu) {
  const auto text_for = [](int rows, const char* weights) {
    return fmt::format(
        "fusion f(x: f32[{}, 40], q: i8[24, 40], w: f32[24, 40], bias: f32[24]) {{"
        "  return matmul(x, transpose({}, 0, 1), bias) }}",
        rows, weights);
  };
  const auto has_matmul = [&](int rows, const char* weights) {
    const Program program(parseFusion(text_for(rows, weights)).graph(), {.is_cpu = true});
    return llvm::any_of(program.graph.nodes, std::mem_fn(&Node::isProduct));
  };
  EXPECT_TRUE(has_matmul(1, "w"));
  EXPECT_FALSE(has_matmul(1, "w * 2"));
  EXPECT_TRUE(has_matmul(2, "w * 2"));
  EXPECT_TRUE(has_matmul(5, "f32(q) * 2"));
  for (const int rows : {1, 4}) {
    EXPECT_FALSE(has_matmul(rows, "f32(q) * 2"));
    agreed(text_for(rows, "f32(q) * 2"), {wholeNumbers(F32, {rows, 40}), wholeNumbers(I8, {24, 40}),
                                          wholeNumbers(F32, {24, 40}), wholeNumbers(F32, {24})});
  }
}

TEST(Products, ArePaddedOnlyAlongContiguousSides) {
  const auto padded = [](const char* dtype, const char* product) {
    return matmulsOnGpu(fmt::format(
        "fusion f(x: {0}[513, 514], w: {0}[514, 515], y: {0}[513, 515]) {{ return matmul({1}) }}",
        dtype, product));
  };
  EXPECT_THAT(padded("bf16", "x, w"), ElementsAre(Shape{513, 520}));
  EXPECT_THAT(padded("bf16", "transpose(x, 0, 1), y"), ElementsAre(Shape{520, 520}));
  EXPECT_THAT(padded("bf16", "x[:100], w"), ElementsAre(Shape{100, 515}));
  EXPECT_THAT(padded("bf16", "x, w, pad=false"), ElementsAre(Shape{513, 515}));
  EXPECT_THAT(padded("f32", "x, w"), ElementsAre(Shape{513, 515}));
}

TEST(Products, ShareOneCopyOfAMatrixAndItsTranspose) {
  const std::string text = R"(fusion f(g: f32[4, 6, 8], w: f32[32, 8], x: f32[6, 8]) {
    rows = reshape(transpose(g, 0, 1), [6, 32])
    return matmul(rows, w), matmul(transpose(rows, 0, 1), x)
  })";
  EXPECT_EQ(planOf(text).steps.size(), 1);
  agreed(text,
         {wholeNumbers(F32, {4, 6, 8}), wholeNumbers(F32, {32, 8}), wholeNumbers(F32, {6, 8})});
}

TEST(Products, KeepTheirOrder) {
  // One kernel for both readers of `scale` would hold both layers' values at once.
  EXPECT_EQ(planOf(R"(fusion f(x: f32[64, 64], y: f32[64, 64], scale: f32[64, 64]) {
    first = matmul(matmul(x, x) * scale, x)
    second = matmul(matmul(y, y) * scale, y)
    return first, second
  })")
                .steps.size(),
            2);
}

TEST(Products, ReadAnInputBeforeItIsOverwritten) {
  agreed("fusion f(x: f32[24, 24]) { return matmul(x, x) into x }", {wholeNumbers(F32, {24, 24})});
  agreed("fusion f(x: f32[24, 24]) { y = x + 1\n return y into x, matmul(y, y), matmul(x, y) }",
         {wholeNumbers(F32, {24, 24})});
}

TEST(Products, GiveTheBiasForAnEmptySum) {
  const Trial trial =
      agreed("fusion f(a: f32[2, k], b: f32[k, 2], c: f32[2]) { return matmul(a, b, c) }",
             {counting({2, 0}), counting({0, 2}), counting({2})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(1, 2, 1, 2));
}

Fusion smallModel() {
  FusionBuilder builder("model");
  const Value table = builder.weight("table", noise(F32, {10, 16}));
  Value x = embedding(builder.tensor("ids", I32, {Extent::named("n")}), table);
  for (int layer = 0; layer < 3; ++layer)
    x = tanh(matmul(x, builder.weight("w", noise(F32, {16, 16})) / 16)) + x;
  builder.output("y", matmul(x, transpose(table, 0, 1)));
  builder.output("none", narrow(x, 1, 0, 0));
  return builder.build();
}

Tensor ids(int64_t count, int64_t first) {
  return tabulate(I32, {count},
                  [=](int64_t place) { return static_cast<double>(first + place % 3); });
}

TEST(Models, JoinUpToThreeLayersOfOneInputOnce) {
  FusionBuilder builder("layers");
  const Value x = builder.tensor("x", F32, {Extent::named("n"), 2, 5});
  for (const int64_t columns : {8, 16, 24, 32}) {
    const OptionalValue bias =
        columns == 16 ? OptionalValue(builder.weight("b", counting({columns}))) : std::nullopt;
    builder.output(fmt::format("y{}", columns),
                   matmul(x, builder.weight("w", counting({5, columns})), bias));
  }
  const Graph written = builder.build().graph();
  const Graph arranged = arrangeWeights(arrangeWeights(written));
  verify(arranged);
  std::vector<Extent> widths;
  for (const Node& node : arranged.nodes) {
    if (node.isProduct()) widths.push_back(node.shape[1]);
  }
  EXPECT_THAT(widths, ElementsAre(48, 32));
  EXPECT_EQ(arranged.weights.size(), 3);
  const std::vector<Argument> arguments{counting({3, 2, 5})};
  const std::vector<Tensor> got = runReference(arranged, arguments, {});
  const std::vector<Tensor> want = runReference(written, arguments, {});
  for (const auto& [ours, theirs] : llvm::zip_equal(got, want))
    EXPECT_EQ(elementsOf(ours), elementsOf(theirs));
}

TEST(Models, AllocateOneArenaBesideTheirOutputs) {
  Executor executor(smallModel().graph());
  int blocks = 0;
  const RunOptions options{.allocate =
                               [&](int64_t bytes) {
                                 blocks += bytes > 0 ? 1 : 0;
                                 return testDevice().allocate(bytes, nullptr);
                               },
                           .check = true};
  executor.run(testDevice(), {upload(ids(7, 0), testDevice())}, options);
  EXPECT_EQ(blocks, 2);
}

TEST(Models, GiveEachRepeatedCallItsOwnResults) {
  const Fusion model = smallModel();
  Executor executor(model.graph());
  std::vector<std::pair<Tensor, Tensor>> calls;
  for (int call = 0; call < 6; ++call) {
    const Tensor given = ids(call == 3 ? 9 : 7, call);
    calls.emplace_back(given, executor.run(testDevice(), {upload(given, testDevice())}, {})[0]);
  }
  for (const auto& [given, result] : calls) {
    EXPECT_EQ(firstDifference(download(result, testDevice()),
                              runReference(model.graph(), {given}, {})[0], Match::Close),
              std::nullopt);
  }
  const auto run_with_a_bad_index = [&] {
    executor.run(testDevice(), {upload(ids(7, 8), testDevice())}, {});
    testDevice().synchronize(nullptr);
    executor.raiseIndexErrors();
  };
  EXPECT_THAT(run_with_a_bad_index, throwsWith<UserError>("out of range"));
}

TEST(Models, ReplayAnUpdateInPlaceOnTheInputThatIsGiven) {
  FusionBuilder builder("accumulate");
  const Value total = builder.tensor("total", F32, {4});
  const Value step = builder.weight("w", counting({4})) * builder.tensor("x", F32, {4});
  builder.outputInPlace("sum", total + step, total);
  Executor executor(builder.build().graph());
  const auto filled = [](double value) {
    return upload(tabulate(F32, {4}, [=](int64_t) { return value; }), testDevice());
  };
  const std::vector<Tensor> totals{filled(0), filled(100)};
  const std::vector<Tensor> factors{filled(1), filled(2), filled(3), filled(4)};
  for (const Tensor& factor : factors) {
    for (const Tensor& given : totals)
      EXPECT_EQ(executor.run(testDevice(), {given, factor}, {})[0].data(), given.data());
  }
  EXPECT_THAT(elementsOf(download(totals[0], testDevice())), ElementsAre(10, 20, 30, 40));
  EXPECT_THAT(elementsOf(download(totals[1], testDevice())), ElementsAre(110, 120, 130, 140));
}

TEST(Models, RefuseToWriteIntoAWeight) {
  FusionBuilder builder("f");
  const Value weight = builder.weight("w", counting({2}));
  const Value x = builder.tensor("x", F32, {2});
  EXPECT_THAT([&] { builder.outputInPlace("y", x, weight); },
              throwsWith<UserError>("no tensor input"));
}

}  // namespace
}  // namespace fusewright
