// In batch-invariant mode a row has the same bits in any batch, layout and fusion.
#include <fmt/ranges.h>

#include <deque>

#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using enum DType;

class BatchInvariance : public testing::TestWithParam<const char*> {};

TEST_P(BatchInvariance, ARowHasTheSameBitsInAnyBatch) {
  Device& device = testDevice();
  Executor executor(
      parseFusion(fmt::format("fusion f(x: f32[n, d]) {{ return {} }}", GetParam())).graph());
  // A row of 1031 lies at another alignment in each place.
  for (const int64_t length : {24, 1031}) {
    const int64_t rows = testsOnGpu() || testsOnCpu() ? 3000 : 130;
    const auto element = [](int64_t i) { return std::sin(static_cast<double>(i)) * 3; };
    const Tensor all = upload(tabulate(F32, {rows, length}, element), device);
    const auto last_row_of = [&](int64_t batch) {
      const Tensor x = viewOf(all, {batch, length}, {length, 1}, (rows - batch) * length);
      const std::vector<double> y =
          elementsOf(executor.run(device, {x}, {.batch_invariant = true})[0]);
      return std::vector(y.end() - std::ssize(y) / batch, y.end());
    };
    EXPECT_EQ(last_row_of(6), last_row_of(1)) << length;
    EXPECT_EQ(last_row_of(rows), last_row_of(1)) << length;
  }
}

TEST(BatchInvariantRows, OfSeveralAxesHaveTheSameBitsInAnyLayoutAndFusion) {
  constexpr int64_t rows = 200;
  Device& device = testDevice();
  const Tensor dense =
      tabulate(F32, {rows, 10, 12}, [](int64_t i) { return std::sin(static_cast<double>(i)) * 3; });
  const Tensor turned = viewOf(Tensor::empty(F32, {rows * 120}), dense.shape(), {120, 1, 10});
  copyElements(dense, turned);
  const auto first_row = [&](const std::string& more, const Tensor& x, int64_t batch) {
    Executor executor(
        parseFusion("fusion f(x: f32[n, 10, 12]) { return layer_norm(x, axes=[1, 2])" + more + " }")
            .graph());
    const Tensor part = upload(viewOf(x, {batch, 10, 12}, x.strides()), device);
    std::vector<double> y = elementsOf(executor.run(device, {part}, {.batch_invariant = true})[0]);
    y.resize(120);
    return y;
  };
  const std::vector<double> wanted = first_row("", dense, 1);
  for (const char* more : {"", ", sum(permute(x, [0, 2, 1]), axes=[1, 2])"}) {
    for (const int64_t batch : {int64_t{1}, rows})
      EXPECT_EQ(first_row(more, turned, batch), wanted) << more << batch;
  }
  // Here all accesses agree on the turned order, so the axes could be merged in it.
  Executor sums(parseFusion("fusion f(x: f32[n, 10, 12]) { return sum(x, axes=[1, 2]) }").graph());
  const auto sums_of = [&](const Tensor& x) {
    return elementsOf(sums.run(device, {upload(x, device)}, {.batch_invariant = true})[0]);
  };
  EXPECT_EQ(sums_of(turned), sums_of(dense));
}

INSTANTIATE_TEST_SUITE_P(Ops, BatchInvariance,
                         testing::Values("sum(x, axes=[1])", "layer_norm(x)", "softmax(x, axis=1)",
                                         "cumsum(x, axis=1)"));

/// Element `i` of the row that the tests follow is the same in every batch. The other rows differ.
double elementOf(int64_t rows_from_end, int64_t i) {
  return std::sin(static_cast<double>(i + 7919 * rows_from_end)) * 3 + 0.5;
}

enum class Rows : uint8_t { Inner, Outer };

/// A batch of shape [rows, length]. With Outer, neighbouring rows are neighbours in memory.
Tensor batchOf(DType dtype, int64_t rows, int64_t length, Rows layout) {
  Tensor dense = tabulate(dtype, {rows, length},
                          [&](int64_t i) { return elementOf(rows - 1 - i / length, i % length); });
  if (layout == Rows::Inner) return dense;
  Tensor turned = viewOf(Tensor::empty(dtype, {rows * length}), dense.shape(), {1, rows});
  copyElements(dense, turned);
  return turned;
}

/// Runs fusions that must all give the last row of their first result the same bits.
class SameBits {
 public:
  void add(const std::string& results, const Tensor& x, TrialOptions options = closely()) {
    const std::string text = fmt::format("fusion f(x: {}[{}]) {{ return {} }}",
                                         dtypeName(x.dtype()), fmt::join(x.shape(), ", "), results);
    options.batch_invariant = true;
    trials_.emplace_back(parseFusion(text).graph(), std::vector<Argument>{x}, std::move(options));
  }

  void check() {
    std::vector<double> wanted;
    for (Trial& trial : trials_) {
      SCOPED_TRACE(trial.plan().steps[0].kernel.comment);
      ASSERT_EQ(trial.run(), std::nullopt);
      const Tensor& result = trial.outputs()[0];
      const std::vector<double> all = elementsOf(result);
      const std::vector<double> last_row(all.end() - std::ssize(all) / result.shape()[0],
                                         all.end());
      if (wanted.empty()) wanted = last_row;
      EXPECT_TRUE(last_row == wanted);
    }
  }

  /// The descriptions of all kernels, one on each line.
  std::string schedules() const {
    std::string text;
    for (const Trial& trial : trials_) {
      for (const Step& step : trial.plan().steps) text += step.kernel.comment + "\n";
    }
    return text;
  }

 private:
  std::deque<Trial> trials_;
};

class LongInvariantRows : public testing::TestWithParam<const char*> {};

TEST_P(LongInvariantRows, HaveTheSameBitsAlongAndAcrossTheRows) {
  for (const int64_t length : {6, 300, 17'001}) {
    SameBits same;
    same.add(GetParam(), batchOf(F32, 1, length, Rows::Inner));
    same.add(GetParam(), batchOf(F32, 3, length, Rows::Inner));
    same.add(GetParam(), batchOf(F32, 3, length, Rows::Outer));
    same.add(GetParam(), batchOf(F32, length < 1000 ? 72 : 8, length, Rows::Outer));
    same.check();
  }
}

TEST_P(LongInvariantRows, HaveTheSameBitsHoweverTheChainsAreDivided) {
  if (testsOnCpu()) GTEST_SKIP() << "a CPU's thread takes a whole row";
  struct Division {
    int threads, cluster, splits, unroll;
    bool packs;
  };
  // The row has 128 chains of up to 4 runs.
  const Tensor x = batchOf(F32, 2, 3500, Rows::Inner);
  SameBits same;
  same.add(GetParam(), x);
  for (const Division& division : {Division{32, 4, 1, 4, true}, Division{64, 2, 1, 1, true},
                                   Division{128, 1, 1, 3, false}, Division{32, 1, 4, 2, false}}) {
    TrialOptions options = closely();
    options.reschedule = [division](AnySchedule& any, const RuntimeInfo& runtime) {
      auto& schedule = std::get<Schedule>(any);
      AxisGroup& row = schedule.groups[0];
      if (row.threads != 128 || (division.splits > 1 && runtime.reusesReduction())) return;
      row.threads = division.threads;
      row.cluster = division.cluster;
      row.splits = division.splits;
      row.unroll = division.unroll;
      schedule.packs = division.packs;
    };
    same.add(GetParam(), x, options);
  }
  EXPECT_THAT(same.schedules(), testing::HasSubstr("cluster 4"));
  same.check();
}

INSTANTIATE_TEST_SUITE_P(Ops, LongInvariantRows,
                         testing::Values("sum(x, axes=[1])", "var(x, axes=[1])", "layer_norm(x)",
                                         "log_softmax(x, axis=1)"));

TEST(BatchInvariantRows, HaveTheSameBitsBesideOtherReductionsAndScans) {
  const Tensor x = batchOf(BF16, 3, 1536, Rows::Inner);
  SameBits same;
  for (const char* others : {"", ", amax(x)", ", sum(x, axes=[0])", ", cumsum(f32(x), axis=1)",
                             ", amax(reshape(x, [3, 12, 128]), axes=[2])", ", softmax(x, axis=1)"})
    same.add(std::string("var(f32(x), axes=[1])") + others, x);
  same.check();
}

TEST(BatchInvariantRows, HaveTheSameBitsIfTheyAreInterleavedInMemory) {
  // The groups of a channels-last group norm, and the same rows with each group contiguous.
  const Tensor dense = tabulate(BF16, {4, 300, 10}, [](int64_t i) { return elementOf(0, i); });
  const Tensor interleaved = viewOf(Tensor::empty(BF16, {12'000}), dense.shape(), {10, 40, 1});
  copyElements(dense, interleaved);
  SameBits same;
  for (const Tensor& x : {dense, interleaved}) same.add("var(f32(x), axes=[1, 2])", x);
  same.check();
}

/// Queries [sequences, queries, 64] that are the last of 300 tokens, and see the earlier ones.
/// A token of the last sequence is the same in every call. Each fourth has very large scores.
Trial causalAttention(int64_t sequences, int64_t queries, int64_t keys, Products products) {
  constexpr int64_t head = 64;
  // Any further keys are hidden from all queries.
  constexpr int64_t tokens = 300;
  const auto operand = [&](int64_t length, int64_t seed, bool is_query) {
    return tabulate(BF16, {sequences, length, head}, [&](int64_t i) {
      const int64_t token = i / head % length + (is_query ? tokens - length : 0);
      const int64_t from_end = sequences - 1 - i / head / length;
      const double size = is_query && token % 4 == 0 ? 2000 : 1;
      return size * std::sin(static_cast<double>((token * head + i % head) * seed + from_end));
    });
  };
  const std::string text = fmt::format(
      "fusion f(q: bf16[b, m, 64], k: bf16[b, n, 64], v: bf16[b, n, 64]) {{\n"
      "y, lse = attention_with_lse(q, k, v, iota(n) <= iota(m)[:, None] + {}, scale=0.3)\n"
      "return y, lse }}",
      tokens - queries);
  TrialOptions options = closely();
  options.batch_invariant = true;
  options.products = products;
  return {parseFusion(text).graph(),
          {operand(queries, 3, true), operand(keys, 5, false), operand(keys, 7, false)},
          options};
}

/// The outputs and the f32 log-sum-exps of the last sequence's last `count` queries.
std::vector<double> lastQueriesOf(Trial trial, int64_t count) {
  EXPECT_THAT(schedulersOf(trial.plan()), testing::ElementsAre("attention"));
  EXPECT_EQ(trial.run(), std::nullopt);
  const std::vector<double> y = elementsOf(trial.outputs()[0]);
  const std::vector<double> lse = elementsOf(trial.outputs()[1]);
  std::vector<double> last(y.end() - count * 64, y.end());
  last.insert(last.end(), lse.end() - count, lse.end());
  return last;
}

TEST(BatchInvariantAttention, GivesAQueryTheSameBitsBesideAnyOtherQueriesAndHiddenKeys) {
  for (const Products products : {Products::Wgmma, Products::MmaSync}) {
    const auto last = [&](int64_t count, int64_t sequences, int64_t queries, int64_t keys) {
      return lastQueriesOf(causalAttention(sequences, queries, keys, products), count);
    };
    // Decoding, alone and in a batch with a longer cache, and as the end of a prefill.
    const std::vector<double> decoded = last(1, 1, 1, 300);
    EXPECT_EQ(last(1, 3, 1, 700), decoded);
    EXPECT_EQ(last(1, 1, 150, 300), decoded);
    // These put the same queries into other blocks, which mask and skip other tiles.
    EXPECT_TRUE(last(150, 1, 150, 300) == last(150, 2, 230, 300));
  }
}

TEST(BatchInvariantPlans, FillAnH100) {
  const auto plan_of = [](const std::string& name) {
    return planOf(example(name), {}, {.batch_invariant = true});
  };
  for (const char* name : {"column_sum", "l2_norm", "log_softmax_50257"}) {
    const Plan plan = plan_of(name);
    EXPECT_EQ(plan.segmentation.segments.size(), 1) << name;
    EXPECT_GE(plan.steps[0].kernel.blocks.value, 3 * DeviceInfo().sm_count) << name;
  }
  EXPECT_THAT(plan_of("log_softmax_50257").steps[0].kernel.comment, testing::HasSubstr("staged"));
  // A maximum has the same bits in any order.
  EXPECT_THAT(schedulersOf(plan_of("argmax_logits")), testing::Each("reduction"));
}

}  // namespace
}  // namespace fusewright
