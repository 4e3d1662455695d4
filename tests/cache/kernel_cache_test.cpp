#include <latch>
#include <thread>

#include "cache/made_up.h"
#include "fusewright/counters.h"
#include "support/library_thread.h"

namespace fusewright {
namespace {

using testing::Each;

struct IdleKernel final : LoadedKernel {
  void launch(const Grid&, llvm::ArrayRef<char>, Stream) override {}
};

std::shared_ptr<LoadedKernel> loadIdle(const Binary&) {
  return std::make_shared<IdleKernel>();
}

std::shared_ptr<LoadedKernel> kernelOf(KernelCache& cache, const Compilation& compilation) {
  return cache.load(compilation, loadIdle)[0];
}

TEST(KernelCache, CallersWhoNeedOneKernelCompileItOnce) {
  constexpr int callers = 8;
  KernelCache cache;
  std::atomic<int> compiles = 0;
  // A caller claims all its kernels before it compiles any, so each has asked for the shared one
  // by the time that its own is compiled.
  std::latch all_asked(callers);
  const Compilation shared = compilationOf("shared", [&] {
    ++compiles;
    all_asked.wait();
  });
  std::vector<std::shared_ptr<LoadedKernel>> kernels(callers);
  std::vector<std::jthread> threads;
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      const Compilation own =
          compilationOf(std::to_string(caller), [&] { all_asked.count_down(); });
      kernels[caller] = cache.load({own, shared}, loadIdle)[1];
    });
  }
  threads.clear();
  EXPECT_EQ(compiles, 1);
  EXPECT_THAT(kernels, Each(kernelOf(cache, shared)));
}

TEST(KernelCache, ACallerTakesOverAKernelThatAnotherGaveUp) {
  KernelCache cache;
  std::latch claimed(1);
  std::latch asked(1);
  static std::latch* interrupt_after = nullptr;
  interrupt_after = &claimed;
  setInterruptCheck([] {
    interrupt_after->wait();
    throw UserError("interrupted");
  });
  std::promise<void> ended;
  const auto given_up = [&] {
    const Compilation shared = compilationOf("shared", [&] {
      claimed.count_down();
      asked.wait();
      throwIfCancelled();
    });
    EXPECT_THROW(kernelOf(cache, shared), Cancelled);
    ended.set_value_at_thread_exit();
  };
  EXPECT_THROW(runTask(given_up), UserError);
  setInterruptCheck(nullptr);

  const Compilation own = compilationOf("own", [&] { asked.count_down(); });
  EXPECT_NE(cache.load({own, compilationOf("shared")}, loadIdle)[1], nullptr);
  ended.get_future().wait();
}

TEST(KernelCache, AFailureReachesAllWhoWaitAndTheNextCallerTriesAgain) {
  KernelCache cache;
  std::latch started(1);
  std::latch second_asked(1);
  const Compilation failing = compilationOf("a", [&] {
    started.count_down();
    second_asked.wait();
    throw DeviceError("no compiler");
  });
  std::jthread first([&] { EXPECT_THROW(kernelOf(cache, failing), DeviceError); });
  started.wait();
  const Compilation other = compilationOf("b", [&] { second_asked.count_down(); });
  EXPECT_THROW(cache.load({failing, other}, loadIdle), DeviceError);
  first.join();

  EXPECT_NE(kernelOf(cache, compilationOf("a")), nullptr);
  kernelOf(cache, compilationOf("b", [] { ADD_FAILURE() << "the failure lost another kernel"; }));
}

TEST(KernelCache, ItForgetsTheLeastRecentlyUsed) {
  KernelCache cache(2);
  std::string compiled;
  const auto use = [&](const std::string& name) {
    return kernelOf(cache, compilationOf(name, [&] { compiled += name; }));
  };
  use("a");
  const std::weak_ptr<LoadedKernel> b = use("b");
  use("a");
  use("c");
  EXPECT_TRUE(b.expired());
  use("a");
  use("b");
  EXPECT_EQ(compiled, "abcb");
}

TEST(KernelCache, OneCallMayNeedMoreKernelsThanItHolds) {
  KernelCache cache(1);
  const KernelCache::Kernels kernels = cache.load(
      {compilationOf("a"), compilationOf("b"), compilationOf("c"), compilationOf("a")}, loadIdle);
  EXPECT_THAT(kernels, Each(testing::NotNull()));
  EXPECT_EQ(kernels[0], kernels[3]);
  EXPECT_NE(kernels[0], kernels[1]);
}

TEST(KernelCache, CountersTellCompilesFromHits) {
  const ScratchCache disk;
  const Counters before = counters();
  KernelCache first;
  first.load({compilationOf("a"), compilationOf("b"), compilationOf("c")}, loadIdle);
  kernelOf(first, compilationOf("a"));
  KernelCache second;
  second.load({compilationOf("a"), compilationOf("b")}, loadIdle);
  const Counters after = counters();
  EXPECT_EQ(after.kernels_compiled - before.kernels_compiled, 3);
  EXPECT_EQ(after.memory_hits - before.memory_hits, 1);
  EXPECT_EQ(after.disk_hits - before.disk_hits, 2);
  EXPECT_GT(after.compile_seconds, before.compile_seconds);
}

TEST(KernelCache, AnEntryThatTheDeviceRefusesIsCompiledAgain) {
  const ScratchCache disk;
  const Compilation compilation = compilationOf("a");
  DiskCache::fromEnvironment().store(compilation.key, binaryOf("too new"));
  KernelCache().load(compilation, [](const Binary& binary) {
    if (binary.symbol != "a") throw DeviceError("refused");
    return loadIdle(binary);
  });
  EXPECT_EQ(DiskCache::fromEnvironment().find(compilation.key), binaryOf("a"));
}

}  // namespace
}  // namespace fusewright
