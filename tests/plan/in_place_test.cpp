// Outputs that share memory with inputs, and those that must not.
#include "cuda/emit.h"
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;

size_t kernelsOf(const Trial& trial) {
  return trial.plan().steps.size();
}

TEST(InPlace, WritesStraightIntoAnInputThatIsReadOnlyThere) {
  const Tensor strided = viewOf(noise(F32, {5000}), {30, 70}, {150, 2}, 3);
  EXPECT_EQ(kernelsOf(agreed("fusion f(x: f32[m, n]) { return x * 2 + 1 into x }", {strided})), 1);
}

TEST(InPlace, ARowThatIsReadAgainIsWrittenLast) {
  const Trial trial = agreed(
      "fusion f(x: f32[300, n]) { h = x + 1\n return h into x, x - amax(h, axes=[1], keepdim=true) "
      "}",
      {noise(F32, {300, 96})}, {.reschedule = [](AnySchedule& chosen, const RuntimeInfo&) {
        auto& schedule = std::get<Schedule>(chosen);
        schedule.groups[0].vector = schedule.groups[0].unroll = 1;
        schedule.groups[0].looped = true;
      }});
  EXPECT_EQ(kernelsOf(trial), 1);
  EXPECT_NE(trial.plan().steps[0].kernel.serial, 0);
}

TEST(InPlace, AddingTheTransposeGoesThroughABuffer) {
  EXPECT_EQ(
      kernelsOf(agreed("fusion f(x: f32[n, n]) { return x + permute(x, [1, 0]) * 0.5 into x }",
                       {noise(F32, {200, 200})})),
      2);
}

TEST(InPlace, AShiftKeepsItsCopy) {
  agreed(
      "fusion f(window: f32[200, 48], newest: f32[3, 48]) { return cat([newest, window[:-3]]) into "
      "window }",
      {noise(F32, {200, 48}), wholeNumbers(F32, {3, 48})});
}

TEST(InPlace, ALaterKernelStillReadsTheOldValue) {
  agreed(
      "fusion f(x: f32[300, 40]) { return x + 1 into x, x - sum(x, axes=[0]) - sum(x, axes=[1], "
      "keepdim=true) }",
      {wholeNumbers(F32, {300, 40})});
}

TEST(InPlace, ARowStatisticThatAllItsThreadsReadGoesThroughABuffer) {
  agreed(
      "fusion f(x: f32[4, 2048], s: f32[4, 1]) { t = s + amax(x, axes=[1], keepdim=true)\n return "
      "t into s, x * s + t }",
      {noise(F32, {4, 2048}), wholeNumbers(F32, {4, 1})});
}

TEST(InPlace, SpareThreadsDoNotReachAStagedOutput) {
  const Trial trial = agreed("fusion f(x: i32[8, 16]) { return permute(x, [1, 0]), x + 1 into x }",
                             {wholeNumbers(I32, {8, 16})});
  EXPECT_THAT(schedulersOf(trial.plan()), testing::ElementsAre("transpose"));
}

TEST(InPlace, InputsMaySwap) {
  agreed("fusion f(a: f32[500], b: f32[500]) { return b into a, a into b }",
         {noise(F32, {500}), wholeNumbers(F32, {500})});
}

TEST(InPlace, ArgumentsThatOverlapAreAllReadFirst) {
  const Tensor memory = noise(F32, {3001});
  agreed("fusion f(a: f32[n], b: f32[n]) { return a + b into a }",
         {viewOf(memory, {3000}, {1}, 1), viewOf(memory, {3000}, {1})});
}

TEST(InPlace, AnInputThatOverlapsItselfIsRefused) {
  EXPECT_THAT(
      [] {
        agreed("fusion f(a: f32[n]) { return a + 1 into a }", {viewOf(noise(F32, {1}), {4}, {0})});
      },
      throwsWith<UserError>("'a'"));
}

TEST(Aliasing, FreshResultsAreFreshAndViewsStayViews) {
  Executor executor(parseFusion("fusion f(x: f32[7, 9]) { return x * 1, x, exp(x), exp(x), "
                                "permute(x[2:], [1, 0]) as view }")
                        .graph());
  const Tensor x = upload(noise(F32, {7, 9}), testDevice());
  const std::vector<Tensor> outputs = executor.run(testDevice(), {x}, {});
  EXPECT_EQ((std::set{x.data(), outputs[0].data(), outputs[1].data(), outputs[2].data(),
                      outputs[3].data()})
                .size(),
            5);
  EXPECT_EQ(elementsOf(outputs[1]), elementsOf(x));
  EXPECT_EQ(elementsOf(outputs[2]), elementsOf(outputs[3]));
  EXPECT_EQ(outputs[4].data(), static_cast<float*>(x.data()) + 18);
  EXPECT_THAT(outputs[4].strides(), testing::ElementsAre(1, 9));
}

TEST(InPlace, AnIndexedWriteCopiesNothingElse) {
  const auto kernels = [](const std::string& body) {
    return agreed("fusion f(cache: f32[2, 40, 8], at: i64[2], new: f32[2, 2, 8]) {" + body + "}",
                  {viewOf(noise(DType::F32, {640}), {2, 40, 8}, {8, 16, 1}),
                   tensorOf(DType::I64, {39, 3}), wholeNumbers(DType::F32, {2, 2, 8})})
        .plan()
        .steps.size();
  };
  // A CPU checks the index before it changes the input.
  const int checks = testsOnCpu() ? 1 : 0;
  EXPECT_EQ(kernels("return index_copy(cache, 1, at, new * 2) into cache"), checks + 1);
  EXPECT_EQ(kernels("return index_copy(cache, 1, at, new)"), 2);
  EXPECT_EQ(kernels("return index_copy(index_copy(cache, 1, at, new), 1, at, -new) into cache"),
            checks + 2);
  // It reads what it overwrites, so its source is saved first.
  EXPECT_EQ(kernels("return index_copy(cache, 1, at, cache[:, 2:4]) into cache"), checks + 2);
}

TEST(InPlace, ManySmallUpdatesShareALaunch) {
  std::string inputs;
  std::string outputs;
  std::vector<Argument> arguments;
  for (int i = 0; i < 30; ++i) {
    inputs += fmt::format("x{}: f32[{}],", i, 1 + i % 3 * 700);
    outputs += fmt::format("{1}x{0} * 2 + 1 into x{0}", i, i > 0 ? ", " : "");
    arguments.emplace_back(noise(DType::F32, {1 + i % 3 * 700}));
  }
  const Trial trial = agreed("fusion f(" + inputs + ") { return " + outputs + " }", arguments);
  if (testsOnCpu()) return;
  ASSERT_EQ(trial.plan().actions.size(), 1);
  EXPECT_THAT(
      emitCuda(trial.plan().kernelsOf(trial.plan().actions[0])).code,
      testing::AllOf(testing::HasSubstr("_part2("), testing::Not(testing::HasSubstr("_part3("))));
}

}  // namespace
}  // namespace fusewright
