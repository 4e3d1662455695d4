// What calls cost in kernels and in memory, and what a failed one leaves behind.
#include <malloc.h>

#include <random>
#include <set>

#include "api/cpu_back_end.h"
#include "cuda/emit.h"
#include "execute/executor.h"
#include "harness/fixtures.h"
#include "harness/heap.h"
#include "harness/test_device.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;

/// An H100 whose kernels do nothing.
class IdleDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  Place place() const override { return Place::cuda(); }
  std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) override {
    ++loads;
    for (const KernelGroup& launch : launches) kernels.insert(fingerprint(launch));
    return {launches.size(), std::make_shared<Idle>()};
  }
  std::shared_ptr<void> allocate(int64_t /*bytes*/, Stream /*stream*/) override { return memory_; }
  std::shared_ptr<int32_t> allocateHostWords(size_t count) override {
    const auto words = std::make_shared<std::vector<int32_t>>(count);
    return {words, words->data()};
  }
  void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void synchronize(Stream /*stream*/) override {}

  Tensor tensor(const Lengths& shape, Layout layout = Layout::RowMajor) const {
    return {memory_.get(), BF16, shape, stridesOf(layout, shape), place()};
  }

  int loads = 0;
  std::set<std::string> kernels;

 private:
  struct Idle final : LoadedKernel {
    void launch(const Grid& /*grid*/, llvm::ArrayRef<char> /*arguments*/,
                Stream /*stream*/) override {}
  };

  DeviceInfo info_;
  std::shared_ptr<void> memory_ = Tensor::empty(U8, {16}).owner();
};

class Serving : public testing::Test {
 protected:
  void SetUp() override {
    if (testsOnCpu() || testsOnGpu()) GTEST_SKIP() << "these use no real device";
  }

  void callNorm(int64_t rows, int64_t columns) {
    norm.run(device,
             {device.tensor({rows, columns}), device.tensor({columns}), device.tensor({columns})},
             {});
  }

  int64_t logUniform(double low, double high) {
    return std::llround(low * std::pow(high / low, static_cast<double>(random()) / 0x1p32));
  }

  IdleDevice device;
  Executor norm{parseFusion("fusion f(x: bf16[n, d], w: bf16[d], b: bf16[d]) { return "
                            "layer_norm(x, weight=w, bias=b) }")
                    .graph()};
  std::mt19937 random{1};  // NOLINT(cert-msc51-cpp)
};

TEST_F(Serving, AThousandShapesNeedFewKernels) {
  for (int call = 0; call < 1000; ++call) {
    const int64_t rows = logUniform(1, 65536);
    callNorm(rows, logUniform(8, 65536));
  }
  EXPECT_LE(device.kernels.size(), 64);
}

TEST_F(Serving, AnyNumberOfRowsNeedsFewKernelsAndPlans) {
  for (const int64_t columns : {8, 33, 768, 1000, 4096, 5001, 16384, 50257, 65536}) {
    device.kernels.clear();
    device.loads = 0;
    for (int call = 0; call < 200; ++call) callNorm(logUniform(1, 65536), columns);
    EXPECT_LE(device.kernels.size(), 4) << columns;
    EXPECT_LE(device.loads, 3) << columns;
  }
}

TEST_F(Serving, OtherDenseLayoutsShareTheirPlansToo) {
  Executor executor(parseFusion("fusion f(x: bf16[n, 32, 7, 7]) { return relu(x) }").graph());
  for (int64_t batch = 1; batch <= 128; ++batch)
    executor.run(device, {device.tensor({batch, 32, 7, 7}, Layout::NHWC)}, {});
  EXPECT_EQ(device.loads, 1);
}

TEST_F(Serving, ACachedCallAllocatesOnlyItsOutputs) {
  Executor executor(parseFusion(R"(fusion f(x: bf16[n, 512], s: f64 = 2) {
    return a = softmax(x * (s + 1), axis=0), b = sum(x) })")
                        .graph());
  const std::vector<Argument> arguments{device.tensor({30000, 512})};
  executor.run(device, arguments, {});
  ASSERT_GT(device.kernels.size(), 1);
  const int64_t before = heap.allocations;
  executor.run(device, arguments, {});
  // The list, and the shape and the strides of the output that has axes.
  EXPECT_EQ(heap.allocations - before, 3);
}

TEST_F(Serving, MemoryStaysFlatOverAMillionChangingShapes) {
  Executor executor(parseFusion("fusion f(x: bf16[n, 64]) { return -x }").graph());
  size_t settled = 0;
  for (int64_t call = 0; call < 1'000'000; ++call) {
    // Each shape is new. Some are planned alone, since they have gaps.
    const Tensor x = device.tensor({call + 1, 64});
    executor.run(device, {call % 100 == 0 ? viewOf(x, x.shape(), {128, 1}) : x}, {});
    if (call == 100'000) settled = mallinfo2().uordblks;
  }
  EXPECT_LE(mallinfo2().uordblks, settled + (256 << 10));
}

TEST_F(Serving, AFailureOfTheHeapAtAnyPointLeavesTheFusionUsable) {
  const Fusion fusion = parseFusion("fusion f(x: bf16[n, 8]) { return sum(x * 2, axes=[1]) }");
  const std::vector<Argument> arguments{device.tensor({3, 8})};
  int64_t failures = 0;
  for (bool has_failed = true; std::exchange(has_failed, false); ++failures) {
    Executor executor(fusion.graph());
    heap.failing = heap.allocations + failures + 1;
    try {
      executor.run(device, arguments, {});
    } catch (const std::bad_alloc&) {
      // The next call shows what it left.
    }
    has_failed = heap.allocations >= heap.failing.exchange(-1);
    ASSERT_THAT(executor.run(device, arguments, {})[0].shape(), ElementsAre(3));
  }
  EXPECT_GT(failures, 100);
  EXPECT_EQ(device.kernels.size(), 1);
}

TEST(FailedAllocation, AtAnyPointLosesNoMemoryAndLeavesTheFusionUsable) {
  Device& device = testDevice();
  Executor executor(parseFusion(R"(fusion f(x: f32[n, 48]) {
    y = flip(cumsum(flip(cumsum(x, axis=0), [0]), axis=1), [1])
    return y, total = sum(y) })")
                        .graph());
  const Tensor x = wholeNumbers(F32, {8, 48});
  const std::vector<double> wanted = elementsOf(runReference(executor.graph(), {x}, {})[0]);
  const std::vector<Argument> arguments{upload(x, device)};
  int failing = 0;
  for (bool has_failed = true; std::exchange(has_failed, false); ++failing) {
    std::vector<std::weak_ptr<void>> given;
    RunOptions options;
    options.allocate = [&](int64_t bytes) -> std::shared_ptr<void> {
      if (std::ssize(given) == failing) return nullptr;
      std::shared_ptr<void> memory = device.allocate(bytes, nullptr);
      given.push_back(memory);
      return memory;
    };
    try {
      executor.run(device, arguments, options);
    } catch (const DeviceError&) {
      has_failed = true;
    }
    for (const std::weak_ptr<void>& memory : given) EXPECT_TRUE(memory.expired());
    EXPECT_EQ(elementsOf(executor.run(device, arguments, {})[0]), wanted);
  }
  EXPECT_GT(failing, 3);
}

}  // namespace
}  // namespace fusewright
