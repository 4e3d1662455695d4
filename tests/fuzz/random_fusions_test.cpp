#include <gmock/gmock.h>

#include <cstdlib>

#include "fuzz/campaign.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright::fuzz {
namespace {

using testing::HasSubstr;

int fromEnvironment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

using Paths = std::map<std::string, int>;

void countGpuPaths(const Step& step, Paths& paths) {
  paths["row in shared memory"] += step.kernel.dynamic_shared_bytes > 0;
  for (const Statement& statement : step.kernel.statements) {
    paths["reduction across warps"] += statement.kind == Statement::Kind::Collect;
    paths["scan across warps"] += statement.kind == Statement::Kind::CollectScan;
    paths["cluster"] += statement.kind == Statement::Kind::Send;
    paths["reduction at each step"] +=
        statement.kind == Statement::Kind::Collect && (statement.loops & step.kernel.serial) != 0;
    paths["cover"] += statement.kind == Statement::Kind::MendCover;
    paths["field of a cover"] +=
        statement.kind == Statement::Kind::Uncover && *llvm::min_element(statement.places) > 0;
    paths["repack"] += statement.kind == Statement::Kind::Repack;
    paths["prefetch"] += statement.kind == Statement::Kind::Prefetch;
  }
}

void countCpuPaths(const Step& step, Paths& paths) {
  for (const Statement& statement : step.kernel.statements) {
    paths["transposed load"] += statement.across != 0 && does(statement, Operation::Kind::Load);
    paths["transposed store"] += statement.across != 0 && does(statement, Operation::Kind::Store);
  }
}

void countSchedulePaths(const Step& step, const Schedule& schedule, Paths& paths) {
  if (!testsOnCpu()) paths["skew"] += schedule.skewed_for >= 0;
  const bool splits = schedule.looped() != nullptr && schedule.looped()->splits > 1;
  paths["split reduction"] += splits && step.runtime.hasReduction();
  paths["split scan"] += splits && step.runtime.hasScan();
  paths["row read again"] += bytesReadAgain(schedule, step.runtime) > 0;
  paths["backwards"] += schedule.backwards;
  for (const ReductionInfo& reduction : step.runtime.reductions) {
    const bool crosses = (reduction.along & ~step.runtime.reduced) != 0;
    paths["trailing reduction"] += crosses;
    paths["nested reduction"] += !crosses && reduction.along != step.runtime.reduced;
  }
  paths["staging in a loop"] += !schedule.staged.empty() && step.kernel.serial != 0;
}

void countStepPaths(const Step& step, Paths& paths) {
  ++paths[std::string(step.scheduler)];
  paths["64-bit indices"] += step.kernel.index_bits == 64;
  if (const auto* schedule = std::get_if<Schedule>(&step.schedule))
    countSchedulePaths(step, *schedule, paths);
  for (const Statement& statement : step.kernel.statements) {
    paths["wide access"] += statement.width > 1;
    paths["vector over an edge"] +=
        statement.width > 1 && statement.whole != statement.operation.mask;
    paths["scatter"] +=
        statement.operation.kind == Operation::Kind::Store && statement.operation.isIndirect();
    paths["accumulating store"] += statement.operation.accumulates;
    paths["gather"] += statement.operation.kind == Operation::Kind::CheckIndex;
    paths["packed store"] += statement.operation.kind == Operation::Kind::Store &&
                             step.kernel.buffers[statement.operation.buffer].packed;
    paths["gather without a check"] += statement.operation.is_proven;
    paths["branch"] += !statement.branch.always();
    paths["survey"] += statement.kind == Statement::Kind::Survey;
  }
  testsOnCpu() ? countCpuPaths(step, paths) : countGpuPaths(step, paths);
}

void countPaths(const Plan& plan, Paths& paths) {
  paths["several segments"] += plan.segmentation.segments.size() > 1;
  for (const Action& action : plan.actions) {
    if (!testsOnCpu()) paths["shared launch"] += action.steps.size() > 1;
  }
  for (const Step& step : plan.steps) countStepPaths(step, paths);
}

class RandomFusions : public testing::TestWithParam<int> {};

// FUSEWRIGHT_FUZZ_SEED and FUSEWRIGHT_FUZZ_CASES choose other cases, and more, for each of the
// parts.
TEST_P(RandomFusions, AgreeWithTheReference) {
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", 150);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  Paths paths;
  const Campaign campaign{.observe = [&](const Plan& plan) { countPaths(plan, paths); }};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(campaign.shrink(*failure));
  if (count < 150) return;
  for (const char* scheduler :
       {"pointwise", "transpose", "reduction", "normalization", "scan", "sort", "ragged"})
    paths.try_emplace(scheduler);
  for (const auto& [path, times] : paths) EXPECT_GT(times, 0) << "no case reached: " << path;
}

TEST_P(RandomFusions, AgreeUnderAPlanForManySizes) {
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", 150);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  int general = 0;
  const Campaign campaign{.general = true, .observe = [&](const Plan&) { ++general; }};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(campaign.shrink(*failure));
  RecordProperty("general_plans", general);
  EXPECT_GE(general, count / 5);
}

TEST_P(RandomFusions, AgreeOnProducts) {
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", testsOnCpu() ? 100 : 25);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  int calls = 0;
  const auto observe = [&](const Plan& plan) {
    calls += plan.actions.size() > plan.launches().size() ? 1 : 0;
  };
  const Campaign campaign{
      .general = GetParam() % 2 == 1, .make = randomProduct, .observe = observe};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(*failure);
  EXPECT_GE(calls, count / 10);
}

TEST_P(RandomFusions, AgreeOnMatmuls) {
  if (testsOnCpu()) GTEST_SKIP() << "a CPU generates no matmuls";
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", testsOnGpu() ? 50 : 10);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  int fused = 0;
  const auto observe = [&](const Plan& plan) {
    fused += llvm::is_contained(schedulersOf(plan), "matmul") ? 1 : 0;
  };
  const Campaign campaign{.general = GetParam() % 2 == 1, .make = randomMatmul, .observe = observe};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(*failure);
  RecordProperty("fused", fused);
  EXPECT_GE(fused, count / (campaign.general ? 10 : 2));
}

TEST_P(RandomFusions, AgreeOnGroupedMatmuls) {
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", testsOnGpu() ? 50 : 4);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  const Campaign campaign{.general = GetParam() % 2 == 1, .make = randomGroupedMatmul};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(*failure);
}

TEST_P(RandomFusions, AgreeOnThinMatmuls) {
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", testsOnGpu() ? 50 : 10);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  int fused = 0;
  const auto observe = [&](const Plan& plan) {
    fused += llvm::is_contained(schedulersOf(plan), "thin_matmul") ? 1 : 0;
  };
  const Campaign campaign{
      .general = GetParam() % 2 == 1, .make = randomThinMatmul, .observe = observe};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(*failure);
  RecordProperty("fused", fused);
  if (!testsOnCpu()) EXPECT_GE(fused, count / (campaign.general ? 5 : 2));
}

/// Of a random attention. One that stores its logits cannot be, nor can a GPU take f32.
bool mustBeFused(const Graph& graph) {
  return llvm::none_of(graph.outputs, [&](const Output& output) {
    return output.name == "logits" ||
           (output.name == "y" && graph[output.node].dtype == DType::F32 && !testsOnCpu());
  });
}

TEST_P(RandomFusions, AgreeOnAttention) {
  const bool general = GetParam() % 2 == 1;
  // The share of general cases that have a plan varies too much in a small sample.
  const int on_cpu = general ? 150 : 25;
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", testsOnCpu() ? on_cpu : 12);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  int fused = 0;
  const auto observe = [&](const Plan& plan) {
    const bool is_fused = llvm::is_contained(schedulersOf(plan), "attention");
    EXPECT_EQ(is_fused, mustBeFused(*plan.written)) << printFusion(Fusion(plan.written));
    fused += is_fused ? 1 : 0;
  };
  const Campaign campaign{.general = general, .make = randomAttention, .observe = observe};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(*failure);
  RecordProperty("fused", fused);
  // Many a general case has no plan for its class.
  EXPECT_GE(fused, campaign.general ? count / (testsOnCpu() ? 3 : 12) : count / 2);
}

TEST_P(RandomFusions, AgreeOnAttentionGradients) {
  const int count = fromEnvironment("FUSEWRIGHT_FUZZ_CASES", 6);
  const int first = fromEnvironment("FUSEWRIGHT_FUZZ_SEED", 0) + GetParam() * count;
  const auto observe = [&](const Plan& plan) {
    const Node& scores = *llvm::find_if(plan.written->nodes, std::mem_fn(&Node::isMatmul));
    const bool has_main_loop = testsOnCpu() || scores.dtype != DType::F32;
    EXPECT_EQ(llvm::is_contained(schedulersOf(plan), "attention_gradient"), has_main_loop)
        << printFusion(Fusion(plan.written));
  };
  const Campaign campaign{
      .general = GetParam() % 2 == 1, .make = randomAttentionGradient, .observe = observe};
  if (const std::optional<Failure> failure = campaign.firstFailure(first, count))
    FAIL() << report(*failure);
}

INSTANTIATE_TEST_SUITE_P(Parts, RandomFusions, testing::Range(0, 4));

/// The report on the first case that the sabotage breaks, which must itself be a fusion that
/// parses.
std::string findAndShrink(const std::function<void(Kernel&)>& damage) {
  const Campaign campaign{.sabotage = [&](Plan& plan) {
    for (Step& step : plan.steps) damage(step.kernel);
  }};
  const std::optional<Failure> found = campaign.firstFailure(0, 100);
  if (!found) return "";
  const Failure shrunk = campaign.shrink(*found);
  // At most an input and one composite, which the shrinker keeps whole.
  EXPECT_LE(shrunk.test.graph.size(), 10) << report(shrunk);
  EXPECT_LT(shrunk.test.graph.size(), found->test.graph.size());
  EXPECT_FALSE(Campaign().firstFailure(shrunk.test)) << "it fails without the damage too";
  std::string text = report(shrunk);
  EXPECT_EQ(parseFusion(text).outputNames().size(), shrunk.test.graph.outputs.size());
  return text;
}

class Sabotage : public testing::Test {
  void SetUp() override {
    if (testsOnGpu() || testsOnCpu()) GTEST_SKIP() << "only the emulator survives a broken kernel";
  }
};

TEST_F(Sabotage, CatchesARemovedBarrier) {
  const std::string text = findAndShrink([](Kernel& kernel) {
    std::erase_if(kernel.statements,
                  [](const Statement& s) { return s.kind == Statement::Kind::Barrier; });
  });
  EXPECT_THAT(text, HasSubstr("differ"));
}

TEST_F(Sabotage, CatchesADroppedLoadMask) {
  const std::string text = findAndShrink([](Kernel& kernel) {
    for (Statement& statement : kernel.statements) {
      if (statement.operation.kind == Operation::Kind::Load && !statement.operation.isIndirect())
        statement.whole = statement.operation.mask = {};
    }
  });
  EXPECT_THAT(text, HasSubstr("a kernel faulted"));
}

TEST_F(Sabotage, CatchesADroppedReductionMask) {
  const std::string text = findAndShrink([](Kernel& kernel) {
    for (Statement& statement : kernel.statements) {
      if (statement.kind == Statement::Kind::Accumulate) statement.operation.mask = {};
    }
  });
  EXPECT_THAT(text, HasSubstr("differ"));
}

}  // namespace
}  // namespace fusewright::fuzz
