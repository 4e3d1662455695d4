// Scatters of whole rows into a constant tensor, which become gathers.
#include "harness/fixtures.h"

namespace fusewright {
namespace {

using enum DType;

Trial scatterRows(const std::vector<double>& targets) {
  const auto first_of_row = [](int64_t place) { return place < 64 ? 1.0 : 2.0; };
  return agreed(
      "fusion f(rows: f32[3, 64], targets: i64[3]) {\n"
      "return sum(index_copy(broadcast(f32(7), [3, 64]), 0, targets, rows), axes=[1]) }",
      {tabulate(F32, {3, 64}, first_of_row), tensorOf(I64, targets)});
}

TEST(InvertedScatter, KeepsTheConstantInRowsThatGetNothing) {
  const Trial trial = scatterRows({2, 0, 0});
  EXPECT_THAT(elementsOf(trial.outputs()[0]), testing::ElementsAre(2 * 64, 7 * 64, 64));
  for (const Step& step : trial.plan().steps) {
    for (const AccessInfo& access : step.runtime.accesses)
      EXPECT_TRUE(!access.is_store || access.bytes < 64);
  }
}

// A trial checks that the fault is reported.
TEST(InvertedScatter, ReportsABadIndex) {
  scatterRows({2, 3, -1});
}

}  // namespace
}  // namespace fusewright
