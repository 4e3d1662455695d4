// Calls that the host program runs between kernels.
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;

constexpr const char* text = R"(fusion f(x: f32[2, 3]) {
  first = opaque("library", [permute(x + 1, [1, 0]), x[:0]])
  effect = opaque("effect")
  y = opaque_result(first, 1, f32, [2])
  last = opaque("sink", [y * 10])
  return sum(x, axes=[1]) + y, y
})";

void expectCallsInOrder(const std::function<std::vector<Tensor>(const RunOptions&)>& run,
                        const std::function<Tensor(Tensor)>& place) {
  std::vector<std::vector<double>> seen;
  RunOptions options;
  options.call_opaque = [&](int call, const std::vector<Tensor>& operands) {
    EXPECT_EQ(call, seen.size());
    seen.push_back(operands.empty() ? std::vector<double>() : elementsOf(operands[0]));
    EXPECT_TRUE(call > 0 || operands[0].strides() == Lengths({2, 1}));
    return std::vector{place(noise(I8, {1})), place(tensorOf(F32, {100, 200}))};
  };
  const std::vector<Tensor> outputs = run(options);
  EXPECT_THAT(seen,
              ElementsAre(ElementsAre(1, 4, 2, 5, 3, 6), ElementsAre(), ElementsAre(1000, 2000)));
  EXPECT_THAT(elementsOf(outputs[0]), ElementsAre(103, 212));
  EXPECT_THAT(elementsOf(outputs[1]), ElementsAre(100, 200));

  options.call_opaque = [&](int, const std::vector<Tensor>&) {
    return std::vector(2, place(noise(F32, {3})));
  };
  EXPECT_THAT([&] { run(options); }, throwsWith<UserError>("must be a row-major f32[2]"));
  EXPECT_THAT([&] { run({}); }, throwsWith<UserError>("'library' is an opaque call"));
}

Tensor ramp() {
  return tabulate(F32, {2, 3}, [](int64_t i) { return static_cast<double>(i); });
}

TEST(Opaque, CallsRunInOrderBetweenKernels) {
  Executor executor(parseFusion(text).graph());
  const auto place = [](const Tensor& tensor) { return upload(tensor, testDevice()); };
  expectCallsInOrder(
      [&](const RunOptions& options) {
        return executor.run(testDevice(), {place(ramp())}, options);
      },
      place);
}

TEST(Opaque, TheReferenceCallsThemAlike) {
  const Fusion fusion = parseFusion(printFusion(parseFusion(text)));
  expectCallsInOrder(
      [&](const RunOptions& options) { return runReference(fusion.graph(), {ramp()}, options); },
      std::identity());
}

TEST(Opaque, OpsOnEitherSideFuseButNotAcross) {
  const Plan plan = planOf(R"(fusion f(x: f32[64, 64]) {
    h = layer_norm(x * 2)
    y = opaque_result(opaque("matmul", [h]), 0, f32, [64, 64])
    return softmax(y + x, axis=1), exp(x)
  })");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("normalization", "normalization"));
  EXPECT_EQ(plan.actions[1].call, 1);
  EXPECT_EQ(plan.actions[1].releases.size(), 1);
}

TEST(Opaque, AResidualStreamTakesTheLayoutOfItsNewestResult) {
  const Plan plan = planOf(R"(fusion f(x: f32[512, 4096]) {
    stream = permute(x, [1, 0]) + opaque_result(opaque("a"), 0, f32, [4096, 512])
    stream = stream + opaque_result(opaque("b", [exp(stream)]), 0, f32, [4096, 512])
    stream = stream + opaque_result(opaque("c", [exp(stream)]), 0, f32, [4096, 512])
    return exp(stream)
  })");
  EXPECT_THAT(schedulersOf(plan), ElementsAre("transpose", "pointwise", "pointwise"));
}

}  // namespace
}  // namespace fusewright
