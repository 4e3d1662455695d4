// Many threads on one Executable, through the public API. `tools/test-threads` runs these under
// ThreadSanitizer.
#include <gtest/gtest.h>

#include <barrier>
#include <cstdlib>
#include <thread>

#include "fusewright/fusewright.h"

namespace fusewright {
namespace {

constexpr int threads = 8;

class Threads : public testing::Test {
 protected:
  void SetUp() override { setenv("FUSEWRIGHT_CACHE_DIR", "off", 1); }

  static void onEach(const std::function<void(int)>& work) {
    std::barrier start(threads);
    std::vector<std::jthread> running;
    for (int thread = 0; thread < threads; ++thread) {
      running.emplace_back([&, thread] {
        start.arrive_and_wait();
        work(thread);
      });
    }
  }

  Tensor filled(int64_t rows, int64_t columns, float value) const {
    const Tensor x = Tensor::empty(DType::F32, {rows, columns});
    std::fill_n(static_cast<float*>(x.data()), x.numel(), value);
    return copyTo(x, place);
  }

  static float lastOf(const Tensor& tensor) {
    const Tensor host = copyTo(tensor, Place::cpu());
    return static_cast<const float*>(host.data())[host.numel() - 1];
  }

  const char* device = std::getenv("FUSEWRIGHT_TEST_DEVICE");
  const Place place =
      device != nullptr && device == std::string("cuda") ? Place::cuda() : Place::cpu();
};

TEST_F(Threads, ShareOneExecutableWhileItPlansAndForgets) {
  const Executable sums(
      parseFusion("fusion f(x: f32[n, d], s: f64) { return sum(x * s, axes=[1]) }"));
  onEach([&](int thread) {
    std::vector<std::shared_future<void>> prepared;
    // More shapes than the executor keeps plans for.
    for (int call = 0; call < 400; ++call) {
      const int64_t columns = 5 + (call + thread) % 30;
      const Tensor x = filled(1 + (call * 7 + thread * 31) % 97, columns, 2);
      const Scalar scale = static_cast<double>(thread);
      if (call % 50 == 0) prepared.push_back(sums.prepare({filled(100 + call, columns, 0), scale}));
      ASSERT_EQ(lastOf(sums.run({x, scale})[0]), 2 * thread * columns);
    }
    for (const std::shared_future<void>& compile : prepared) compile.get();
  });
}

TEST_F(Threads, CompileAKernelThatAllNeedOnce) {
  const Fusion fusion = parseFusion("fusion f(x: f32[3, 5]) { return x * 7 - 1 }");
  const int64_t before = counters().kernels_compiled;
  onEach([&](int thread) {
    const Executable own(fusion);
    const Tensor x = filled(3, 5, 1);
    if (thread % 2 == 0) own.prepare({x}).get();
    EXPECT_EQ(lastOf(own.run({x})[0]), 6);
  });
  EXPECT_LE(counters().kernels_compiled - before, 1);
}

TEST_F(Threads, PrepareNeedsNoDataAndReportsABadCallAtOnce) {
  const Executable executable(parseFusion("fusion f(x: f32[n, 9]) { return x * 5 + 3 }"));
  EXPECT_THROW(executable.prepare({Tensor(nullptr, DType::F32, {4, 8}, {8, 1}, place)}), UserError);
  executable.prepare({Tensor(nullptr, DType::F32, {4, 9}, {9, 1}, place)}).get();
  const int64_t before = counters().kernels_compiled;
  EXPECT_EQ(lastOf(executable.run({filled(4, 9, 1)})[0]), 8);
  EXPECT_EQ(counters().kernels_compiled, before);
}

}  // namespace
}  // namespace fusewright
