// The ways in which fusion compilers get an address wrong.
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;

TEST(Indexing, EachSliceOfOneInputHasItsOwnWidth) {
  agreed("fusion f(x: f32[9, 528]) { return x[:, 8:520] * 2 + x[:, 1:513] - x[:, 6:518] }",
         {noise(F32, {9, 528})});
}

TEST(Indexing, ExpandThenReshapeRepeatsElements) {
  agreed(
      "fusion f(x: f32[64, 6]) { return permute(reshape(expand(x[:, None], [-1, 10, -1]), [-1, 3, "
      "20]), [1, 0, 2]) + 1 }",
      {noise(F32, {64, 6})});
}

TEST(Indexing, AnIndexUsedAsDataKeeps64Bits) {
  const Trial trial = agreed("fusion f() { return arange(3000) * 700000003 }", {});
  EXPECT_EQ(trial.plan().steps[0].kernel.index_bits, 32);
  EXPECT_EQ(elementsOf(trial.outputs()[0]).back(), 2999 * 700000003.0);
}

TEST(Indexing, PaddingAnAxisOfOneWritesTheFill) {
  const Trial trial = agreed("fusion f(x: f32[n, 1]) { return pad(x * 2, [2, 1], value=-7) }",
                             {viewOf(tensorOf(F32, {3, 4}), {2, 1}, {1, 0})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(-7, -7, 6, -7, -7, -7, 8, -7));
}

TEST(Indexing, EmptyTensorsGiveIdentitiesAndNoEmptyLaunch) {
  const Trial trial = agreed(R"(fusion f(e: f32[n, 5], x: f32[3, 5]) {
    return sum(e, axes=[0]), prod(e, axes=[0]), all(e > 0, axes=[0]), mean(e, axes=[0]), argmax(e, axis=1), cat([e, x, e]) * 2
  })",
                             {noise(F32, {0, 5}), noise(F32, {3, 5})});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), Each(0));
  EXPECT_THAT(elementsOf(trial.outputs()[1]), Each(1));
  EXPECT_THAT(elementsOf(trial.outputs()[3]), Each(testing::IsNan()));
  EXPECT_TRUE(agreed("fusion f(e: f32[n, 5]) { return exp(e) }", {noise(F32, {0, 5})})
                  .plan()
                  .steps.empty());
}

TEST(Indexing, ASizeMayBecomeZeroOrOne) {
  for (const auto& [rows, columns, bias] :
       {std::array<int64_t, 3>{6, 9, 9}, {1, 9, 9}, {0, 9, 9}, {6, 9, 1}, {1, 1, 1}})
    agreed("fusion f(x: f32[m, n], b: f32[k]) { return sum(x + b, axes=[0]) }",
           {wholeNumbers(F32, {rows, columns}), wholeNumbers(F32, {bias})});
}

TEST(Indexing, RankZeroTensorsWork) {
  const Trial trial = agreed("fusion f(x: f32[], s: f64) { return x * s, sum(x), s + 1, x }",
                             {viewOf(tensorOf(F32, {3}), {}, {}), Scalar(0.5)});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(1.5));
}

TEST(Indexing, LanesPastTheEndAddNothing) {
  agreed(
      "fusion f(x: f32[m, n]) { y = x * 3 + 1\n return sum(y, axes=[0]), sum(y, axes=[1]), amin(y, "
      "axes=[1]) }",
      {wholeNumbers(F32, {1027, 67})});
}

TEST(Indexing, SoftmaxIsRightOnBothSidesOfEachThreshold) {
  const Fusion fusion = parseFusion("fusion f(x: f32[3, n]) { return softmax(x, axis=1) }");
  const auto form = [&](int64_t width) {
    const Plan plan = planOf(fusion, {{"n", width}}, testDevice().info());
    const AxisGroup& row = std::get<Schedule>(plan.steps[0].schedule).groups[0];
    return std::tuple(plan.steps.size(), row.threads, row.unroll, plan.steps[0].kernel.serial != 0);
  };
  std::vector<Trial> trials;
  for (int64_t width = 4; width <= 65536;
       width += width < 64 ? 4 : int64_t{1} << (std::bit_width<uint64_t>(width) - 3)) {
    if (form(width) == form(width + 4)) continue;
    for (const int64_t side : {width, width + 1, width + 4})
      trials.emplace_back(fusion.graph(), std::vector<Argument>{noise(F32, {3, side})}, closely());
  }
  EXPECT_GE(trials.size(), 20);
  for (Trial& trial : trials)
    EXPECT_EQ(trial.run(), std::nullopt) << trial.plan().binding.sizes.at("n");
}

TEST(Indexing, ArgmaxCountsInLogicalOrder) {
  const Tensor x =
      tabulate(F32, {6, 11, 20}, [](int64_t i) { return i == (1 * 11 + 7) * 20 + 13 ? 9 : 0; });
  const Trial trial =
      agreed("fusion f(x: f32[6, 11, 20]) { return argmax(permute(x, [2, 0, 1]) * 2) }", {x});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre((13 * 6 + 1) * 11 + 7));
}

TEST(Indexing, OutputsHaveTheLayoutTheyAskFor) {
  const Trial trial = agreed(
      "fusion f(x: f32[2, 40, 5, 8], b: f32[40, 1, 1]) { y = relu(x + b)\n return y as nhwc, y as "
      "column_major }",
      {noise(F32, {2, 40, 5, 8}), noise(F32, {40, 1, 1})});
  EXPECT_THAT(trial.outputs()[0].strides(), ElementsAre(1600, 1, 320, 40));
  EXPECT_THAT(trial.outputs()[1].strides(), ElementsAre(1, 2, 80, 400));
}

TEST(Gather, AnIndexOutOfRangeReadsZeroAndIsRaisedOnce) {
  if (testsOnCpu()) GTEST_SKIP() << "there the call itself throws";
  Device& device = testDevice();
  Executor executor(
      parseFusion("fusion f(t: f32[3], i: i64[n]) {\n  return gather(t, 0, i)\n}", "lookup.fuse")
          .graph());
  const Tensor table = upload(tensorOf(F32, {10, 20, 30}), device);
  const auto run = [&](const std::vector<double>& indices) {
    return executor.run(device, {table, upload(tensorOf(I64, indices), device)}, {})[0];
  };
  EXPECT_THAT(elementsOf(run({2, 3, -1, 4294967296.0, 0})), ElementsAre(30, 0, 0, 0, 10));
  EXPECT_THAT([&] { run({0}); }, throwsWith<UserError>("lookup.fuse:2"));
  EXPECT_THAT(elementsOf(run({1})), ElementsAre(20));
  EXPECT_NO_THROW(executor.raiseIndexErrors());
}

TEST(Gather, LanesPastTheEndReportNothing) {
  agreed("fusion f(t: f32[10]) { return pad(gather(t, 0, arange(7) + 3), [5, 5]) }",
         {noise(F32, {10})});
}

class LargeTensors : public testing::Test {
  void SetUp() override {
    if (!testsOnGpu() && !testsOnCpu())
      GTEST_SKIP() << "too large to emulate; the random fusions force 64-bit indices on small ones";
  }
};

TEST_F(LargeTensors, AreWrittenReadReducedTransposedAndGatheredPast2To31Elements) {
  constexpr int64_t rows = 33000;
  constexpr int64_t columns = 66000;
  Device& device = testDevice();
  const auto run = [&](const std::string& text, const std::vector<Argument>& arguments) {
    return Executor(parseFusion(text).graph()).run(device, arguments, {});
  };
  const auto a = [](int64_t i) { return i == rows - 2 ? 120.0 : static_cast<double>(i % 97); };
  const auto b = [](int64_t j) { return j == columns - 3 ? 120.0 : static_cast<double>(j % 89); };
  const Tensor big =
      run("fusion f(a: u8[m], b: u8[n]) { return a[:, None] + b }",
          {upload(tabulate(U8, {rows}, a), device), upload(tabulate(U8, {columns}, b), device)})[0];
  const Tensor transposed = run("fusion f(x: u8[m, n]) { return permute(x, [1, 0]) }", {big})[0];
  for (const bool flipped : {false, true}) {
    const Tensor host = download(flipped ? transposed : big, device);
    const auto* data = static_cast<const uint8_t*>(host.data());
    int64_t wrong = 0;
    for (int64_t i = 0; i < host.numel(); i += 101)
      wrong += data[i] != (flipped ? a(i % rows) + b(i / rows) : a(i / columns) + b(i % columns));
    EXPECT_EQ(wrong, 0);
  }

  const std::vector<Tensor> results =
      run("fusion f(x: u8[m, n], i: i32[1]) { return argmax(x), sum(x), embedding(i, x) }",
          {big, upload(tensorOf(I32, {rows - 1}), device)});
  double total = 0;
  for (int64_t i = 0; i < rows; ++i) total += a(i) * columns;
  for (int64_t j = 0; j < columns; ++j) total += b(j) * rows;
  EXPECT_THAT(elementsOf(results[0]), ElementsAre((rows - 2) * columns + columns - 3));
  EXPECT_THAT(elementsOf(results[1]), ElementsAre(total));
  EXPECT_EQ(elementsOf(results[2]),
            elementsOf(tabulate(U8, {columns}, [&](int64_t j) { return a(rows - 1) + b(j); })));
}

}  // namespace
}  // namespace fusewright
