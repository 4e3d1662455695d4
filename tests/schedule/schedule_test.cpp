#include <fmt/ranges.h>

#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "schedule/alternatives.h"

namespace fusewright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::vector<int> widthsOf(const Step& step) {
  std::vector<int> widths;
  for (const AccessInfo& access : step.runtime.accesses)
    widths.push_back(step.runtime.vectorWidth(access, step.runtime.order));
  return widths;
}

TEST(Registry, PicksAnEntryForEachExample) {
  const std::map<std::string, std::vector<std::string>> expected{
      {"bias_gelu", {"pointwise"}},
      {"swiglu", {"pointwise"}},
      {"rope", {"pointwise"}},
      {"add_transposed", {"transpose"}},
      {"relu_to_nhwc", {"transpose"}},
      {"l2_norm", {"reduction", "reduction"}},
      {"column_sum", {"reduction", "reduction"}},
      {"argmax_logits", {"reduction"}},
      {"add_rms_norm", {"normalization"}},
      {"layer_norm", {"normalization"}},
      {"softmax_4k", {"normalization"}},
      {"bert_embeddings", {"normalization"}}};
  for (const auto& [name, schedulers] : expected)
    EXPECT_EQ(schedulersOf(planOf(example(name))), schedulers) << name;
}

TEST(Registry, RefusalsSayWhy) {
  const RuntimeInfo softmax = planOf(example("softmax_4k")).steps[0].runtime;
  const RuntimeInfo gelu = planOf(example("bias_gelu")).steps[0].runtime;
  const auto kind = [](const OrRefusal<Schedule>& answer) {
    return std::get<Refusal>(answer).kind;
  };
  EXPECT_EQ(kind(schedulePointwise(softmax, {})), RefusalKind::HasReduction);
  EXPECT_EQ(kind(scheduleReduction(softmax, {})), RefusalKind::ReusesReduction);
  EXPECT_EQ(kind(scheduleNormalization(gelu, {})), RefusalKind::NoReduction);
  EXPECT_EQ(kind(scheduleTranspose(gelu, {})), RefusalKind::NothingTransposed);
}

TEST(RuntimeInfo, VectorWidthIsForEachAccess) {
  const Plan plan =
      planOf("fusion f(x: bf16[96, 528]) { return x[:, 8:520] * x[:, 1:513] - x[:, 6:518] }");
  EXPECT_THAT(widthsOf(plan.steps[0]), ElementsAre(8, 1, 2, 8));
}

TEST(RuntimeInfo, OddRowsThatAreContiguousStayWide) {
  const Plan plan = planOf("fusion f(x: f32[1000, 197], b: f32[197]) { return x + b }");
  EXPECT_THAT(widthsOf(plan.steps[0]), ElementsAre(4, 1, 4));
}

TEST(RuntimeInfo, ContiguousAxesMergeAndReshapedOnesSplit) {
  EXPECT_THAT(planOf("fusion f(x: f32[4, 5, 6]) { return -x }").steps[0].runtime.extents,
              ElementsAre(120));
  const Plan plan = planOf("fusion f(x: f32[16, 32]) { return flatten(permute(x, [1, 0])) }");
  EXPECT_THAT(plan.steps[0].runtime.extents, ElementsAre(32, 16));
}

TEST(RuntimeInfo, IndicesWidenForOutputsInputsAndIterations) {
  const auto bits = [](const std::string& text) { return planOf(text).steps[0].kernel.index_bits; };
  EXPECT_EQ(bits("fusion f(a: u8[32000], b: u8[66000]) { return a[:, None] + b }"), 32);
  EXPECT_EQ(bits("fusion f(a: u8[33000], b: u8[66000]) { return a[:, None] + b }"), 64);
  EXPECT_EQ(bits("fusion f(a: u8[33000], b: u8[66000]) { return amax(a[:, None] + b) }"), 64);
  EXPECT_EQ(bits("fusion f(t: u8[270000, 8192], i: i32[4]) { return embedding(i, t) }"), 64);
  EXPECT_EQ(bits("fusion f(x: u8[2147483700]) { return -x[-8:] }"), 64);
}

Plan planOfOddPieces(int rows, int width) {
  std::vector<std::string> names;
  std::vector<std::string> inputs;
  for (int piece = 0; piece < 12; ++piece) {
    names.push_back(fmt::format("x{}", piece));
    inputs.push_back(fmt::format("x{}: bf16[{}, {}]", piece, rows, width));
  }
  return planOf(fmt::format("fusion f({}) {{ return cat([{}], 1) }}", fmt::join(inputs, ", "),
                            fmt::join(names, ", ")));
}

TEST(Pointwise, ASmallCatOfManyOddPiecesGoesElementByElement) {
  const Plan plan = planOfOddPieces(1024, 301);
  ASSERT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(std::get<Schedule>(plan.steps[0].schedule).groups[0].vector, 1);
}

TEST(Pointwise, ALargeCatOfManyPiecesHasAKernelForEach) {
  const Plan plan = planOfOddPieces(16384, 301);
  ASSERT_EQ(plan.steps.size(), 12);
  for (const Step& step : plan.steps) EXPECT_EQ(step.runtime.accesses.size(), 2);
}

TEST(Pointwise, ACatOfNarrowPiecesCopiesColumnsOfManyRows) {
  const Plan plan = planOfOddPieces(65536, 65);
  ASSERT_EQ(plan.steps.size(), 1);
  EXPECT_GE(std::get<Schedule>(plan.steps[0].schedule).groups[1].unroll, 8);

  std::vector<Argument> pieces;
  for (const int width : {13, 1, 64, 7, 20}) pieces.emplace_back(noise(DType::BF16, {333, width}));
  agreed(R"(fusion f(a: bf16[n, 13], b: bf16[n, 1], c: bf16[n, 64], d: bf16[n, 7], e: bf16[n, 20]) {
    return cat([a, b, f32(c), d, e], 1)
  })",
         pieces, {.sm_count = 1});
}

TEST(Pointwise, ACatOfNarrowPiecesLoadsEachElementOnce) {
  if (testsOnCpu()) GTEST_SKIP() << "only a GPU chooses among addresses";
  std::vector<Argument> pieces;
  for (const int width : {13, 1, 64, 7, 20}) pieces.emplace_back(noise(DType::BF16, {333, width}));
  const Trial trial = agreed(
      R"(fusion f(a: bf16[n, 13], b: bf16[n, 1], c: bf16[n, 64], d: bf16[n, 7], e: bf16[n, 20]) {
        return cat([a, b, c, d, e], 1)
      })",
      pieces, {.sm_count = 1});
  const std::vector<Statement>& code = trial.plan().steps.at(0).kernel.statements;
  EXPECT_EQ(std::ranges::count(code, Statement::Kind::Locate, &Statement::kind), 5);
  EXPECT_EQ(std::ranges::count(code, Statement::Kind::LoadLocated, &Statement::kind), 1);
}

TEST(Pointwise, APaddedPoolOfNarrowFloatsRoundsOnlyItsResult) {
  const auto roundings = [](const std::string& operand) {
    const Trial trial =
        agreed("fusion f(x: bf16[1, 2, 40]) { return max_pool(" + operand + ", [3], [2], [1]) }",
               {noise(DType::BF16, {1, 2, 40})});
    return llvm::count_if(trial.plan().steps[0].space.operations, [](const Operation& operation) {
      return operation.is(Op::Cast) && operation.dtype == DType::BF16;
    });
  };
  EXPECT_EQ(roundings("relu(x)"), 1);
  EXPECT_EQ(roundings("x * 0.3"), 4);
}

TEST(Normalization, ARowWaitsInTheNearestPlaceThatHoldsIt) {
  const Fusion softmax = parseFusion("fusion f(x: bf16[m, n]) { return softmax(x, axis=1) }");
  const auto schedule = [&](const char* arch, int64_t length) {
    const Plan plan = planOf(softmax, {{"m", 1024}, {"n", length}}, knownDevice(arch));
    EXPECT_THAT(schedulersOf(plan), ElementsAre("normalization"));
    return plan.steps[0].kernel.comment;
  };
  EXPECT_THAT(schedule("sm_90", 16384), AllOf(Not(HasSubstr("cluster")), Not(HasSubstr("steps"))));
  EXPECT_THAT(schedule("sm_90", 131072), AllOf(HasSubstr("cluster"), Not(HasSubstr("steps"))));
  EXPECT_THAT(schedule("sm_90", 786432), AllOf(HasSubstr("cluster"), HasSubstr("shared memory")));
  EXPECT_THAT(schedule("sm_80", 65536),
              AllOf(Not(HasSubstr("cluster")), HasSubstr("shared memory")));
  EXPECT_THAT(schedule("sm_80", 131072), HasSubstr("read again"));
  EXPECT_THAT(schedule("sm_90", 50257), HasSubstr("skewed"));
  EXPECT_THAT(schedulersOf(planOf(softmax, {{"m", 2}, {"n", 1 << 24}})),
              ElementsAre("reduction", "reduction", "pointwise"));
}

TEST(Normalization, WrittenOutStatisticsTakeOneSweep) {
  const auto sweeps = [](const std::string& body) {
    const std::string text = "fusion f(x: f32[5, n]) {" + body + "}";
    const Tensor x = tabulate(DType::F32, {5, 300}, [](int64_t i) {
      return i < 300 ? -INFINITY : i == 400 ? INFINITY : static_cast<double>(i % 37) / 4;
    });
    return agreed(text, {x}, closely()).plan().steps[0].runtime.sweeps;
  };
  EXPECT_EQ(sweeps("d = x - amax(x, [1], true)\n return d - log(sum(exp(d), [1], true))"), 2);
  EXPECT_EQ(sweeps("return sum(exp(x - amax(x, [1], true)), [1])"), 1);
  EXPECT_EQ(sweeps("d = x - mean(x, [1], true)\n return d * rsqrt(mean(d * d, [1], true) + 1)"), 2);
  // These only look alike.
  EXPECT_EQ(sweeps("d = x - sum(x, [1], true) / 7\n return mean(d * d, [1])"), 2);
  EXPECT_EQ(sweeps("return sum(exp(x - amin(x, [1], true)), [1])"), 2);
}

TEST(Schedule, NeighboursAreValidAndDiffer) {
  const Step step = planOf(example("softmax_4k")).steps[0];
  const std::vector<AnySchedule> others = neighboursOf(step.schedule, step.runtime, {});
  EXPECT_GE(others.size(), 8);
  for (const AnySchedule& other : others) {
    EXPECT_EQ(whyInvalid(other, step.runtime, {}), std::nullopt);
    EXPECT_NE(other, step.schedule);
  }
}

TEST(Schedule, InvalidOnesAreNamed) {
  const Step step = planOf(example("softmax_4k")).steps[0];
  const auto why = [&](const std::function<void(Schedule&)>& change) {
    Schedule schedule = std::get<Schedule>(step.schedule);
    change(schedule);
    return whyInvalid(schedule, step.runtime, {}).value_or("valid");
  };
  EXPECT_EQ(why([](Schedule&) {}), "valid");
  EXPECT_THAT(why([](Schedule& s) { s.groups[0].threads = 2048; }),
              testing::HasSubstr("2048 threads"));
  EXPECT_THAT(why([](Schedule& s) { s.groups[0].unroll = 1; }),
              HasSubstr("must stay in one cluster"));
  EXPECT_THAT(why([](Schedule& s) { s.groups[1].axes.clear(); }),
              testing::HasSubstr("each axis once"));
}

TEST(Schedule, NoOtherGroupsThreadsLieBetweenThoseOfARow) {
  const RuntimeInfo runtime =
      planOf("fusion f(x: f32[16, 2, 2]) { return sum(x, axes=[0, 2]) }").steps[0].runtime;
  const auto why = [&](int threads_between) {
    const Schedule schedule{.groups = {{.axes = {2}, .threads = 2},
                                       {.axes = {1}, .threads = threads_between},
                                       {.axes = {0}, .threads = 16}}};
    return whyInvalid(schedule, runtime, {}).value_or("valid");
  };
  EXPECT_EQ(why(1), "valid");
  EXPECT_THAT(why(2), HasSubstr("evenly spaced"));
}

TEST(Schedule, ASingleOpIsAcceptedAtAnyShapeOnEveryChip) {
  for (const char* op : {"argmax(x, axis=0)", "argmin(x, axis=1)", "var(f64(x), axes=[0])",
                         "sum(x)", "permute(x, [1, 0])"}) {
    const Fusion fusion = parseFusion(fmt::format("fusion f(x: i8[m, n]) {{ return {} }}", op));
    for (const char* arch : {"sm_80", "sm_89", "sm_120"}) {
      for (const int64_t m : {1, 3, 64, 70001}) {
        for (const int64_t n : {1, 5, 16, 4096, 1 << 20})
          EXPECT_FALSE(planOf(fusion, {{"m", m}, {"n", n}}, knownDevice(arch)).steps.empty());
      }
    }
  }
}

}  // namespace
}  // namespace fusewright
