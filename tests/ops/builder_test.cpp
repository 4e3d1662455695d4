#include "fusewright/builder.h"

#include "ir/binding.h"
#include "ir/faults.h"
#include "ops/graph_builder.h"
#include "sizes/extent_algebra.h"
#include "sizes/named_sizes.h"
#include "support/tensors.h"

namespace fusewright {
namespace {

using enum DType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

#define EXPECT_ERROR(expression, text) EXPECT_THAT(errorOf([&] { expression; }), HasSubstr(text))

std::string typeOf(const Value& value) {
  return symbolicTypeText(value.dtype(), value.shape());
}

class Builder : public testing::Test {
 protected:
  Value input(DType dtype, const Shape& shape = {4}) {
    return builder.tensor("x" + std::to_string(graph().inputs.size()), dtype, shape);
  }

  const Graph& graph() { return GraphBuilder::of(builder).graph(); }

  /// The ops built so far, other than inputs.
  std::string ops() {
    std::string text;
    for (const Node& node : graph().nodes) {
      if (node.kind != NodeKind::Input) text += (text.empty() ? "" : " ") + opName(node);
    }
    return text;
  }

  std::vector<std::string> requirements() {
    std::vector<std::string> texts;
    for (const Requirement& requirement : graph().requirements)
      texts.push_back(describe(requirement));
    return texts;
  }

  FusionBuilder builder{"f"};
};

TEST_F(Builder, PromotesTensorsAsPyTorch) {
  const std::vector<std::array<DType, 3>> rows = {
      {Bool, Bool, Bool}, {Bool, I8, I8},  {U8, I8, I16},    {U8, I32, I32},  {I64, F16, F16},
      {F16, BF16, F32},   {F32, F64, F64}, {F64, C64, C128}, {I64, C64, C64}, {F8E4M3, BF16, BF16}};
  for (const auto& [a, b, result] : rows) {
    EXPECT_EQ((input(a) + input(b)).dtype(), result);
    EXPECT_EQ((input(b) + input(a)).dtype(), result);
  }
}

TEST_F(Builder, RankZeroAndHostScalarsDecideOnlyTheCategory) {
  EXPECT_EQ((input(F16) + input(F64, {})).dtype(), F16);
  EXPECT_EQ((input(I8) + input(F64, {})).dtype(), F64);
  EXPECT_EQ((input(F32) + input(C128, {})).dtype(), C64);
  EXPECT_EQ((input(U8) + 300).dtype(), U8);
  EXPECT_EQ((input(U8) + 0.5).dtype(), F32);
  EXPECT_EQ((input(Bool) + 1).dtype(), I64);
  EXPECT_EQ((input(BF16, {}) * 0.5).dtype(), BF16);
  EXPECT_EQ(where(input(Bool), 1, 2.0).dtype(), F32);
  EXPECT_EQ((input(I32) / input(I32)).dtype(), F32);
  EXPECT_EQ(floor(input(I32)).dtype(), I32);
  EXPECT_EQ(sum(input(Bool)).dtype(), I64);
  EXPECT_EQ(abs(input(C64)).dtype(), F32);
}

TEST_F(Builder, HostScalarsStayOnTheHostUntilCast) {
  const Value scale = rsqrt(builder.size(n)) * builder.scalar("k", I64);
  EXPECT_TRUE(isHostScalar(scale));
  EXPECT_EQ(scale.dtype(), F64);
  EXPECT_TRUE(isHostScalar(hostCast(scale, C128) * scale));
  for (const DType dtype : allDTypes()) EXPECT_FALSE(isHostScalar(cast(scale, dtype)));
  EXPECT_EQ(GraphBuilder::nodeOf(builder.size(n - n + 3))->kind, NodeKind::Constant);
}

TEST_F(Builder, NarrowFloatsAreComputedInF32) {
  input(BF16, {n, 4}) + input(BF16);
  EXPECT_EQ(ops(), "cast cast broadcast add cast");
}

TEST_F(Builder, OperandsThatFitGiveExactlyOneNode) {
  for (const OpInfo& info : opTable()) {
    if (!info.primitive || info.takesDType()) continue;
    DType dtype = info.rule == TypeRule::Component ? C64 : F32;
    if (info.rule == TypeRule::Bitwise || info.rule == TypeRule::Integer) dtype = I8;
    std::vector<Value> operands(info.arity, input(dtype, {n}));
    if (info.rule == TypeRule::Select) operands[0] = input(Bool, {});
    const NodeId before = graph().size();
    EXPECT_EQ(GraphBuilder::nodeOf(fusewright::apply(info.op, operands))->op, info.op);
    EXPECT_EQ(graph().size(), before + 1) << info.name;
  }
}

TEST_F(Builder, EveryOpOnEveryDTypeIsValidOrAUserError) {
  std::vector<Value> values = {builder.constant(true), builder.size(n), builder.scalar("r", F64),
                               builder.scalar("z", C128)};
  for (const DType dtype : allDTypes()) values.push_back(input(dtype, {n}));
  const Value mask = input(Bool, {2, 1});
  for (const OpInfo& info : opTable()) {
    if (info.takesDType()) continue;
    int built = 0;
    for (const Value& a : values) {
      for (const Value& b : {a, values[2]}) {
        std::vector<Value> operands = {a, b, b};
        if (info.op == Op::Where) operands[0] = mask;
        if (info.op == Op::MaskedFill) operands[1] = mask;
        const auto build = [&] {
          fusewright::apply(info.op, llvm::ArrayRef(operands).take_front(info.arity));
          ++built;
        };
        errorOf(build);
      }
    }
    EXPECT_GT(built, 0) << info.name;
  }
  for (const Value& value : values) {
    for (const DType dtype : allDTypes()) EXPECT_EQ(cast(value, dtype).dtype(), dtype);
  }
  verify(graph());
}

TEST_F(Builder, TypeErrorsNameTheFix) {
  EXPECT_ERROR(input(F32) & 1, "bitwise_and needs integers");
  EXPECT_ERROR(-input(Bool), "neg does not take bools");
  EXPECT_ERROR(sin(input(C64)), "sin does not take complex");
  EXPECT_ERROR(where(input(F32), 1, 2), "must be bool");
  EXPECT_ERROR(pow(input(I32), -1), "write the exponent as -1.0");
  EXPECT_ERROR(mean(input(I32)), "cast it first");
  EXPECT_ERROR(builder.scalar("eps", F32), "use bool, i64, f64 or c128");
}

TEST_F(Builder, UndecidedBroadcastsBecomeOneRequirement) {
  const Value x = input(F32, {n, m});
  EXPECT_EQ(typeOf(slice(x, 1, {}, 1) + x), "f32[n, m]");
  EXPECT_THAT(requirements(), ElementsAre(HasSubstr("min(1, m) must be 1 or equal m")));
  EXPECT_EQ(typeOf(x + input(F32, {8})), "f32[n, 8]");
  EXPECT_EQ(typeOf(input(F32, {8}) * x), "f32[n, 8]");
  EXPECT_EQ(requirements().size(), 2);
  EXPECT_ERROR(input(F32, {4}) + input(F32, {3}), "do not broadcast: 4 meets 3");
}

TEST_F(Builder, CommonViewsNeedNoRequirements) {
  const Value x = input(F32, {n, 2 * m, 6});
  EXPECT_EQ(typeOf(reshape(x, {n, -1, 4})), "f32[n, 3 * m, 4]");
  EXPECT_EQ(typeOf(flatten(x, 1)), "f32[n, 12 * m]");
  EXPECT_EQ(typeOf(unflatten(x, 1, {-1, 2})), "f32[n, m, 2, 6]");
  EXPECT_EQ(typeOf(transpose(x, 0, -1)), "f32[6, 2 * m, n]");
  EXPECT_EQ(typeOf(squeeze(unsqueeze(x, -1))), typeOf(x));
  EXPECT_EQ(typeOf(expand(x, {3, -1, -1, 6})), "f32[3, n, 2 * m, 6]");
  EXPECT_EQ(typeOf(chunk(x, 2, 1)[1]), "f32[n, m, 6]");
  EXPECT_EQ(typeOf(slice(x, 1, 1, {}, 2)), "f32[n, m, 6]");
  EXPECT_EQ(typeOf(slice(x, 0, 0, INT64_MAX)), typeOf(x));
  EXPECT_EQ(typeOf(slice(x, 0, 1, {})), typeOf(slice(x, 0, {}, -1)));
  EXPECT_EQ(typeOf(slice(x, 0, -3, {})), typeOf(slice(x, 0, {}, 3)));
  EXPECT_EQ(typeOf(cat({slice(x, 0, n / 2, {}), slice(x, 0, {}, n / 2)})), typeOf(x));
  EXPECT_EQ(typeOf(unfold(x, 2, 3, 2)), "f32[n, 2 * m, 2, 3]");
  EXPECT_EQ(typeOf(pad(x, {-1, 2, 1, 0})), "f32[n, 2 * m + 1, 7]");
  EXPECT_EQ(typeOf(sum(x, {2, 0}, true)), "f32[1, 2 * m, 1]");
  EXPECT_EQ(typeOf(embedding(input(I32, {n, m}), input(F16, {100, 8}))), "f16[n, m, 8]");
  EXPECT_THAT(requirements(), IsEmpty());
}

TEST_F(Builder, SlicesOfSlicesStaySmall) {
  Value x = input(F32, {n});
  for (int i = 0; i < 300; ++i) x = slice(x, 0, 1, {});
  EXPECT_EQ(x.shape()[0], max(n - 300, 0));
}

TEST_F(Builder, WhatMayBeOutOfBoundsIsRequired) {
  const Value x = input(F32, {n, m});
  narrow(x, 0, 2, 3);
  reshape(x, {2, -1});
  unfold(x, 1, 4, 1);
  gather(x, 0, input(I64, {3, 7}));
  argmax(x, 0);
  builder.iota(n - m);
  cat({x, input(F32, {1, 9})});
  EXPECT_THAT(requirements(),
              ElementsAre(HasSubstr("5 must be at most n"), HasSubstr("must equal m * n"),
                          HasSubstr("4 must be at most m"), HasSubstr("7 must be at most m"),
                          HasSubstr("1 must be at most n"), HasSubstr("0 must be at most n - m"),
                          HasSubstr("9 must equal m")));
}

TEST_F(Builder, WhatIsOutOfBoundsIsAnError) {
  const Value x = input(F32, {4, 6});
  EXPECT_ERROR(sum(x, {2}), "'x0' has rank 2, so no axis 2; use an axis from 0 to 1");
  EXPECT_ERROR(permute(x, {1, -1}), "listed twice");
  EXPECT_ERROR(reshape(x, {5, -1}), "changes the number of elements");
  EXPECT_ERROR(reshape(x, {-1, -1}), "more than one -1");
  EXPECT_ERROR(reshape(x, {-4, -6}), "negative extent");
  EXPECT_ERROR(narrow(x, 1, 1, 3, 3), "outside axis 1");
  EXPECT_ERROR(select(x, 0, -5), "outside axis 0");
  EXPECT_ERROR(unfold(x, 0, 5, 1), "window is longer");
  EXPECT_ERROR(pad(x, {-7, 9}), "removes more than all");
  EXPECT_ERROR(split(x, {1, 2}), "do not add up");
  EXPECT_ERROR(amax(input(F32, {0})), "needs an element");
  EXPECT_ERROR(groupNorm(x, 4), "do not split into 4 groups");
  EXPECT_ERROR(layerNorm(x, {1}, input(F32, {1})), "the weight has the shape [1], but needs [6]");
  EXPECT_ERROR(input(F32, Shape(17, 1)), "the limit is 16");
  EXPECT_THROW(input(F32, {1 << 30, 1 << 30}), UserError);
}

TEST_F(Builder, ALongCatBecomesATree) {
  EXPECT_EQ(typeOf(cat(std::vector<Value>(300, input(F32, {n})))), "f32[300 * n]");
  verify(graph());
}

TEST_F(Builder, ValuesOfAnotherOrAFinishedBuilderAreErrors) {
  const Value x = input(F32);
  const Value stranger = FusionBuilder("gone").constant(2.0);
  EXPECT_ERROR(x + stranger, "two builders");
  EXPECT_ERROR(pow(x, stranger), "two builders");
  EXPECT_ERROR(builder.full({}, stranger, F32), "two builders");
  EXPECT_ERROR(builder.output("y", stranger), "two builders");
  EXPECT_ERROR(Value(1) + 2, "FusionBuilder::constant");
  EXPECT_ERROR(builder.build(), "no outputs");
  builder.output("y", x);
  const Fusion fusion = builder.build();
  EXPECT_THAT(fusion.inputNames(), ElementsAre("x0"));
  EXPECT_THAT(fusion.outputNames(), ElementsAre("y"));
  EXPECT_ERROR(x.dtype(), "after build()");
  EXPECT_ERROR(builder.build(), "after build()");
}

TEST_F(Builder, OutputsAreChecked) {
  input(I8);
  const Value x = input(BF16, {n, 4});
  EXPECT_ERROR(builder.outputInPlace("y", cast(x, F32), x), "cast it with bf16(...)");
  EXPECT_ERROR(builder.outputInPlace("y", x, x + 1), "no tensor input");
  EXPECT_ERROR(builder.outputView("y", x + 1), "no view");
  EXPECT_THROW(builder.output("y", x, Layout::NHWC), UserError);
  builder.outputInPlace("y", x + 1, x);
  EXPECT_ERROR(builder.outputInPlace("z", x, x), "two outputs are written into 'x1'");
  EXPECT_ERROR(builder.output("y", x), "two outputs are called 'y'");
  builder.outputView("v", flip(transpose(x, 0, 1), {0}));
  EXPECT_EQ(graph().outputs[0].input, 1);
  EXPECT_EQ(graph().outputs[1].input, 1);
}

TEST_F(Builder, VerifyFindsBrokenGraphs) {
  const Value x = input(F32, {4, 6});
  builder.output("y", sum(narrow(exp(x), 1, 2, 4), {0}));
  const Graph good = builder.build().graph();
  const auto problem = [&](auto damage) {
    Graph graph = good;
    damage(graph);
    return errorOf<InternalError>([&] { verify(graph); });
  };
  EXPECT_THAT(problem([](Graph& g) { g.nodes[1].operands = {2}; }), HasSubstr("come before"));
  EXPECT_THAT(problem([](Graph& g) { g.nodes[0].dtype = F16; }), HasSubstr("does not take"));
  EXPECT_THAT(problem([](Graph& g) { g.nodes[1].op = Op::Relu; }), HasSubstr("derived"));
  EXPECT_THAT(problem([](Graph& g) { g.nodes[2].extent = 3; }), HasSubstr("outside"));
  EXPECT_THAT(problem([](Graph& g) { g.nodes[3].part = 1; }), HasSubstr("no such part"));
  EXPECT_THAT(problem([](Graph& g) { g.inputs.clear(); }), HasSubstr("not listed"));
}

class Bind : public Builder {
 protected:
  /// Binding reads no data, so the tensor has none.
  static Argument shaped(const Numbers& shape, DType dtype = F32) {
    return Tensor(nullptr, dtype, shape, stridesOf(Layout::RowMajor, shape));
  }

  Binding call(const std::vector<Argument>& arguments, const Sizes& sizes = {}) {
    return bindArguments(graph(), completeArguments(graph(), arguments), sizes);
  }
};

TEST_F(Bind, SolvesLinearExtentsInAnyOrder) {
  input(F32, {n * m + 1, n / 2});
  input(F32, {2 * m});
  const Binding binding = call({shaped({16, 2}), shaped({6})});
  EXPECT_EQ(binding.sizes, (Sizes{{"m", 3}, {"n", 5}}));
  EXPECT_THAT(binding.shapes[0], ElementsAre(16, 2));
  EXPECT_ERROR(call({shaped({16, 2}), shaped({7})}), "no size m gives 7");
  EXPECT_ERROR(call({shaped({16, 3}), shaped({6})}), "differs along axis 1");
}

TEST_F(Bind, AMismatchNamesBothArguments) {
  input(F32, {n, 4});
  input(F32, {n});
  EXPECT_EQ(errorOf([&] { call({shaped({2, 4}), shaped({3})}); }),
            "argument 'x1': expected f32[n], but got f32[3], which differs along axis 0; "
            "n is 2 from 'x0'");
  EXPECT_ERROR(call({shaped({2, 4}), shaped({2})}, {{"n", 5}}), "n is 5 as given");
}

TEST_F(Bind, SizesMustBeKnownAndComplete) {
  input(F32, {n});
  builder.iota(m);
  EXPECT_ERROR(call({shaped({2})}), "do not determine the size 'm'");
  EXPECT_ERROR(call({shaped({2})}, {{"k", 1}}), "no size 'k'; its sizes are n, m");
  EXPECT_ERROR(call({shaped({2})}, {{"m", -1}}), "make it 0 or more");
  EXPECT_ERROR(call({shaped({2})}, {{"m", INT64_MAX}}), "in iota");
  EXPECT_THAT(call({shaped({2})}, {{"m", 9}}).shapes[1], ElementsAre(9));
}

TEST_F(Bind, ABrokenRequirementNamesItsPlaceAndTheSizes) {
  const Value x = input(F32, {n});
  GraphBuilder::of(builder).setFileName("f.fuse");
  GraphBuilder::of(builder).setLocation({3, 7});
  narrow(x, 0, 2, 3);
  call({shaped({5})});
  EXPECT_EQ(errorOf([&] { call({shaped({4})}); }),
            "f.fuse:3:7: a slice lies outside axis 0 of 'x0': 5 must be at most n, but this call "
            "has n = 4");
}

TEST_F(Bind, ChecksAndCompletesArguments) {
  const Value x = input(F32, {n});
  builder.scalar("k", I64, int64_t{3});
  builder.scalar("eps", F64, 0.5);
  builder.outputInPlace("y", x + 1, x);
  const auto number = [&](const std::vector<Argument>& arguments) {
    return std::get<Scalar>(completeArguments(graph(), arguments)[2]);
  };
  EXPECT_EQ(number({shaped({2})}), Scalar(0.5));
  EXPECT_EQ(number({shaped({2}), Scalar(true), Scalar(int64_t{2})}), Scalar(2.0));
  EXPECT_ERROR(call({}), "argument 'x0' is missing");
  EXPECT_ERROR(call(std::vector<Argument>(4, shaped({2}))), "expected 3, but got 4");
  EXPECT_ERROR(call({shaped({2}, F16)}), "expected a tensor f32[n], but got a tensor f16[2]");
  EXPECT_ERROR(call({shaped({2, 2})}), "but got a tensor f32[2, 2]");
  EXPECT_ERROR(call({Scalar(1.0)}), "but got the number 1.0");
  EXPECT_ERROR(call({shaped({2}), Scalar(2.5)}), "argument 'k': expected a number (i64)");
  EXPECT_ERROR(call({Tensor(nullptr, F32, {2}, {0})}), "written in place");
}

TEST_F(Bind, AnIndexOutOfRangeNamesTheIndexAndTheTable) {
  const Value ids = input(I64);
  const Value rows = embedding(ids, input(F32, {100, 8}));
  EXPECT_THAT(errorOf([&] { throwFault(graph(), GraphBuilder::of(builder).idOf(rows)); }),
              AllOf(HasSubstr("in 'x0'"), HasSubstr("axis 0 of 'x1'"), HasSubstr("than 100")));
}

}  // namespace
}  // namespace fusewright
