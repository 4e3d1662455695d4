// Records, short reductions, computed indices and all-pairs kernels.
#include <cmath>

#include "fuzz/random_case.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "lower/record_stores.h"

namespace fusewright {
namespace {

using testing::ElementsAre;

int countStatements(const Plan& plan, llvm::function_ref<bool(const Statement&)> matches) {
  int64_t count = 0;
  for (const Step& step : plan.steps) count += llvm::count_if(step.kernel.statements, matches);
  return static_cast<int>(count);
}

int countStatements(const Plan& plan, Statement::Kind kind) {
  return countStatements(plan, [&](const Statement& statement) { return statement.kind == kind; });
}

int countChecks(const Plan& plan) {
  return countStatements(plan, [](const Statement& statement) {
    return does(statement, Operation::Kind::CheckIndex) && !statement.operation.is_proven;
  });
}

TrialOptions unrolled(TrialOptions options = {}) {
  options.specializes_always = true;
  return options;
}

constexpr const char* cross_product = R"(
fusion f(a: f32[n, 3], q: f32[n, 4]) {
  b = (q / sqrt(sum(q * q, axes=[1], keepdim=true)))[:, 1:]
  next = (iota(3) + 1) % 3
  last = (iota(3) + 2) % 3
  forwards = index_select(a, 1, next) * index_select(b, 1, last)
  return forwards - index_select(a, 1, last) * index_select(b, 1, next)
})";

TEST(ShortAxes, RecordsOfSeveralLengthsShareOneKernelWithOnlyWideAccesses) {
  const Plan plan = planOf(parseFusion(cross_product), {{"n", 1 << 20}});
  ASSERT_THAT(schedulersOf(plan), ElementsAre("pointwise"));
  EXPECT_EQ(countStatements(plan, Statement::Kind::LoadCover), 2);
  EXPECT_EQ(countStatements(plan, Statement::Kind::StoreRecords), 1);
  EXPECT_EQ(countChecks(plan), 0);
  agreed(cross_product, {noise(DType::F32, {301, 3}), noise(DType::F32, {301, 4})},
         unrolled(closely()));
}

TEST(ShortAxes, RecordsAreRightUnderAnyScheduleAndAlignment) {
  fuzz::Dice dice(1);
  TrialOptions options = unrolled();
  int stores = 0;
  for (const DType dtype : {DType::U8, DType::BF16, DType::F32, DType::F64}) {
    for (const int64_t fields : {2, 3, 7}) {
      const std::string text = fmt::format(
          "fusion f(x: {0}[n, {1}], y: {0}[{1}, n]) {{ return flip(x, [1]) + transpose(y, 0, 1) }}",
          dtypeName(dtype), fields);
      const int64_t rows = 101 + fields;
      const Tensor memory = wholeNumbers(dtype, {rows * fields + 1});
      const Tensor x = viewOf(memory, {rows, fields}, {fields, 1}, fields == 3 ? 1 : 0);
      const Trial trial = agreed(text, {x, wholeNumbers(dtype, {fields, rows})}, options);
      stores += countStatements(trial.plan(), Statement::Kind::StoreRecords);
      options.reschedule = [&](AnySchedule& schedule, const RuntimeInfo& runtime) {
        fuzz::randomizeSchedule(schedule, runtime, plannedDevice({}), dice);
      };
    }
  }
  EXPECT_GE(stores, 4);
}

TEST(ShortAxes, EachCombinerKeepsItsRulesForTiesNansAndInfinities) {
  const std::vector<double> values{1, -0.0, 1, NAN, INFINITY, -INFINITY, -2};
  const auto count = std::ssize(values);
  // The rows are all triples of those values.
  const Tensor x = tabulate(DType::F32, {count * count * count, 3}, [&](int64_t place) {
    const auto power = static_cast<int64_t>(std::pow(count, place % 3));
    return values[place / 3 / power % count];
  });
  const auto run = [&](const char* results, const TrialOptions& options) {
    const Trial trial =
        agreed(fmt::format("fusion f(x: f32[n, 3]) {{ return {} }}", results), {x}, options);
    EXPECT_THAT(schedulersOf(trial.plan()), testing::Each("pointwise"));
  };
  run("sum(x, [1]), prod(x, 1), amax(x, [1]), amin(x, [1]), argmax(x, 1), argmin(x, 1)",
      unrolled());
  run("var(x, [1]), logsumexp(x, [1]), softmax(x, 1)", unrolled(closely()));
}

TEST(ShortAxes, StackedPlanesShareWhatTheyAllCompute) {
  const Trial trial = agreed(R"(fusion f(x: f32[1, 40000], y: f32[1, 40000]) {
    high = maximum(x, y)
    return cat([high - x, high - y, high * 2], 0)
  })",
                             {noise(DType::F32, {1, 40000}), wholeNumbers(DType::F32, {1, 40000})});
  ASSERT_EQ(trial.plan().steps.size(), 1);
  const auto& accesses = trial.plan().steps[0].runtime.accesses;
  EXPECT_EQ(llvm::count_if(accesses, std::not_fn(std::mem_fn(&AccessInfo::is_store))), 2);
}

TEST(ShortAxes, LongRecordsAreStoredByWholeWarps) {
  // The last warp lacks some records. With gaps between the rows, others do not follow each other.
  for (const char* rows : {"y", "y[:, :40]"}) {
    const Trial trial =
        agreed(fmt::format("fusion f(y: f32[n, 45, 20]) {{\n rows = {}\n"
                           "return overwrite(y, rows, flip(rows, [2]) * 2) into y }}",
                           rows),
               {noise(DType::F32, {7, 45, 20})}, unrolled());
    const auto stores_by_warp = [](const Step& step) { return storesByWarp(step.kernel); };
    EXPECT_EQ(llvm::any_of(trial.plan().steps, stores_by_warp), !testsOnCpu()) << rows;
  }
}

TEST(ShortAxes, RecordsAreUpdatedInPlace) {
  const Trial trial = agreed("fusion f(x: f32[n, 3]) { return flip(x, [1]) * 2 into x }",
                             {noise(DType::F32, {333, 3})}, unrolled());
  EXPECT_EQ(trial.plan().steps.size(), 1);
}

TEST(ComputedIndices, NeedNoCheckIfTheirRangeIsKnown) {
  const auto checks = [](const char* index) {
    const Trial trial = agreed(
        fmt::format("fusion f(x: f32[3, 300], i: i64[77]) {{ return index_select(x, 1, {}) }}",
                    index),
        {noise(DType::F32, {3, 300}), wholeNumbers(DType::I64, {77})});
    return countChecks(trial.plan());
  };
  EXPECT_EQ(checks("clamp(i * 99 - 150, 0, 299)"), 0);
  EXPECT_EQ(checks("(i - 3) % 300"), 0);
  EXPECT_EQ(checks("i64(u8(i - 3))"), 0);
  EXPECT_EQ(checks("299 - abs(299 - abs(iota(310) - 5))"), 0);
  EXPECT_EQ(checks("minimum(iota(900) // 3 + 1, 299)"), 0);
  EXPECT_EQ(checks("clamp(i, 0, 300)"), 1);
  EXPECT_EQ(checks("minimum(i, 299)"), 1);
  // This sum may wrap around.
  EXPECT_EQ(checks("minimum(maximum(i, 0) + 1, 299)"), 1);
}

TEST(ComputedIndices, OfAScatterStillCollide) {
  const Plan plan =
      planOf("fusion f(x: f32[4], y: f32[999]) { return scatter(x, 0, iota(999) % 4, y) }");
  EXPECT_THAT(plan.steps.back().runtime.collidingAxes(), testing::SizeIs(1));
}

TEST(ComputedIndices, ARollIsTwoContiguousLoads) {
  const Trial trial =
      agreed("fusion f(x: bf16[5, 200]) { return index_select(x, 1, (iota(200) + 7) % 200) }",
             {noise(DType::BF16, {5, 200})});
  for (const AccessInfo& access : trial.plan().steps[0].runtime.accesses)
    EXPECT_EQ(access.irregular, 0);
}

TEST(ComputedIndices, AResizeComputesThemOnceForManyPlanes) {
  const Plan plan =
      planOf(R"(fusion f(x: f16[4096, 50, 50]) { return resize(x, [128, 128], mode="linear") })");
  EXPECT_EQ(countChecks(plan), 0);
  EXPECT_EQ(countStatements(plan, Statement::Kind::BeginLoop), 1);
  TrialOptions options = closely();
  options.sm_count = 1;
  agreed(R"(fusion f(x: f16[37, 9, 20]) { return resize(x, [13, 70], mode="cubic") })",
         {noise(DType::F16, {37, 9, 20})}, options);
}

constexpr const char* forces = R"(
fusion f(a: f32[m, 3], b: f32[n, 3]) {
  d = b[None] - a[:, None]
  return sum(d * rsqrt(sum(d * d, axes=[2], keepdim=true) + 1), axes=[1])
})";

TEST(AllPairs, NoPairIsStoredAndAThreadTakesSeveralRows) {
  const Plan plan = planOf(parseFusion(forces), {{"m", 16384}, {"n", 16384}});
  ASSERT_THAT(schedulersOf(plan), ElementsAre("reduction"));
  EXPECT_GE(std::get<Schedule>(plan.steps[0].schedule).groups[1].unroll, 4);
  TrialOptions options = closely();
  options.sm_count = 1;
  agreed(forces, {noise(DType::F32, {1100, 3}), noise(DType::F32, {70, 3})}, options);
}

}  // namespace
}  // namespace fusewright
