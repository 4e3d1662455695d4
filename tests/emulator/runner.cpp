// Runs one launch, with each thread as a fiber. It is a process of its own so that a kernel which
// AddressSanitizer stops is a failure that the tests can report and shrink.
// usage: emulator_runner ARENA_FD MODULE ENTRY
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "emulator/arena.h"
#include "emulator/context.h"

namespace fusewright::emulator {
namespace {

constexpr int warp_size = 32;
constexpr size_t stack_bytes = size_t{256} * 1024;

enum class Stop : uint8_t { Shuffle, Wait, Barrier, ClusterBarrier, End };

struct Fiber {
  Context context;
  Stop stop;
  unsigned word;
  /// Negative for a vote.
  int source_lane;
  /// It waits while this byte has the value `word`.
  const unsigned char* watched;
};

/// One block of the running cluster. Each has a copy of the module, and so its own shared memory.
struct Block {
  void (*entry)(const char*) = nullptr;
  std::vector<char> dynamic_shared;
  std::vector<Fiber> fibers;
};

Launch* launch = nullptr;
std::vector<Block> cluster;
Context scheduler;
int current_cluster = 0;
int current_rank = 0;
int current_thread = 0;

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::_Exit(1);
}

Fiber& currentFiber() {
  return cluster[current_rank].fibers[current_thread];
}

void stopAt(Stop stop) {
  currentFiber().stop = stop;
  currentFiber().context.switchTo(scheduler);
}

/// A fiber is one thread of every cluster in turn.
void fiberMain() {
  while (true) {
    cluster[current_rank].entry(launch->arguments);
    stopAt(Stop::End);
  }
}

void makeFibers(std::vector<Fiber>& fibers) {
  fibers.resize(launch->threads);
  void* stacks = mmap(nullptr, stack_bytes * fibers.size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* stack = static_cast<char*>(stacks);
  for (Fiber& fiber : fibers) {
    fiber.context.prepare(fiberMain, stack, stack_bytes);
    stack += stack_bytes;
  }
}

std::vector<int> shuffled(int64_t count, std::minstd_rand& random) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::shuffle(numbers.begin(), numbers.end(), random);
  return numbers;
}

/// A warp runs as far as it can before the next starts, which is the order that exposes races.
void runWarp(int first_thread, std::minstd_rand& random) {
  const std::span<Fiber> warp(&cluster[current_rank].fibers[first_thread], warp_size);
  const std::vector<int> lanes = shuffled(warp_size, random);
  while (true) {
    for (const int lane : lanes) {
      current_thread = first_thread + lane;
      scheduler.switchTo(warp[lane].context);
    }
    for (const Fiber& fiber : warp) {
      if (fiber.stop != warp[0].stop)
        fail("the lanes of a warp stop at different shuffles or barriers");
    }
    if (warp[0].stop != Stop::Shuffle) return;
    unsigned words[warp_size];
    const unsigned any = std::ranges::any_of(warp, &Fiber::word) ? 1 : 0;
    for (int lane = 0; lane < warp_size; ++lane)
      words[lane] = warp[lane].source_lane < 0 ? any : warp[warp[lane].source_lane].word;
    for (int lane = 0; lane < warp_size; ++lane) warp[lane].word = words[lane];
  }
}

/// Runs the block's warps whose waits are over, until there are none. Returns whether any ran.
bool wakeWarps(std::minstd_rand& random) {
  const std::vector<Fiber>& fibers = cluster[current_rank].fibers;
  bool any_has_run = false;
  for (bool has_run = true; std::exchange(has_run, false);) {
    for (const int warp : shuffled(launch->threads / warp_size, random)) {
      const Fiber& first = fibers[size_t{warp_size} * warp];
      while (first.stop == Stop::Wait && *first.watched != first.word) {
        runWarp(warp * warp_size, random);
        any_has_run = has_run = true;
      }
    }
  }
  return any_has_run;
}

/// Where a block has stopped. Unless some of its threads wait, all must be at the same place.
Stop stopOf(const Block& block) {
  const std::vector<Fiber>& fibers = block.fibers;
  if (std::ranges::count(fibers, Stop::Wait, &Fiber::stop) > 0) return Stop::Wait;
  if (std::ranges::count(fibers, fibers[0].stop, &Fiber::stop) != std::ssize(fibers))
    fail("some warps end, or pass a barrier that others wait at");
  return fibers[0].stop;
}

/// Starts all of a block's warps. Like a warp, the block runs as far as it can.
void runBlock(std::minstd_rand& random) {
  do {
    for (const int warp : shuffled(launch->threads / warp_size, random))
      runWarp(warp * warp_size, random);
    wakeWarps(random);
  } while (stopOf(cluster[current_rank]) == Stop::Barrier);
}

/// Runs the blocks in turns until they stop, which all must do for one reason.
Stop runCluster(std::minstd_rand& random) {
  for (const int rank : shuffled(launch->cluster, random)) {
    current_rank = rank;
    runBlock(random);
  }
  for (bool has_run = true; std::exchange(has_run, false);) {
    for (current_rank = 0; current_rank < launch->cluster; ++current_rank) {
      if (!wakeWarps(random)) continue;
      has_run = true;
      if (stopOf(cluster[current_rank]) == Stop::Barrier) runBlock(random);
    }
  }
  if (std::ranges::count(cluster, Stop::Wait, stopOf) > 0) fail("some warps wait for ever");
  if (std::ranges::count(cluster, stopOf(cluster[0]), stopOf) != launch->cluster)
    fail("some blocks end, or pass a barrier that others wait at");
  return stopOf(cluster[0]);
}

void addBlock(std::string module, const char* entry) {
  if (!cluster.empty()) {
    const std::string original = module;
    module += std::to_string(cluster.size());
    std::filesystem::copy_file(original, module, std::filesystem::copy_options::skip_existing);
  }
  Block& block = cluster.emplace_back();
  void* library = dlopen(module.c_str(), RTLD_NOW);
  if (library != nullptr)
    block.entry = reinterpret_cast<void (*)(const char*)>(dlsym(library, entry));
  if (block.entry == nullptr) fail(dlerror());
  block.dynamic_shared.resize(launch->dynamic_shared_bytes);
  makeFibers(block.fibers);
}

void poisonGaps() {
  const char* base = reinterpret_cast<const char*>(launch);
  int64_t gap = sizeof(Launch);
  for (const Range& range : std::span(launch->ranges, launch->range_count)) {
    __asan_poison_memory_region(base + gap, range.begin - gap);
    gap = range.end;
  }
  __asan_poison_memory_region(base + gap, guard_bytes);
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)
int emulatedThread() {
  return current_thread;
}
int emulatedBlock() {
  return current_cluster * launch->cluster + current_rank;
}
int emulatedRank() {
  return current_rank;
}
int emulatedBlockCount() {
  return static_cast<int>(launch->blocks);
}
char* emulatedDynamicShared() {
  return cluster[current_rank].dynamic_shared.data();
}
char* emulatedDynamicSharedOf(unsigned rank) {
  Block& block = cluster.at(rank);
  if (std::ranges::count(block.fibers, Stop::End, &Fiber::stop) == launch->threads)
    fail("a block uses the shared memory of one that has ended");
  return block.dynamic_shared.data();
}
void emulatedClusterBarrier() {
  stopAt(Stop::ClusterBarrier);
}
void* emulatedAddressIn(void* shared, unsigned rank) {
  const auto start = [](const Block& block) { return reinterpret_cast<char*>(block.entry); };
  return start(cluster.at(rank)) + (static_cast<char*>(shared) - start(cluster[current_rank]));
}
void emulatedAssertion(const char* message) {
  fail((std::string("device-side assertion: ") + message).c_str());
}
void emulatedBarrier() {
  stopAt(Stop::Barrier);
}
void emulatedAwaitChange(const unsigned char* byte, unsigned char from) {
  currentFiber().watched = byte;
  currentFiber().word = from;
  stopAt(Stop::Wait);
}
bool emulatedVote(bool condition) {
  currentFiber().word = condition ? 1 : 0;
  currentFiber().source_lane = -1;
  stopAt(Stop::Shuffle);
  return currentFiber().word != 0;
}
unsigned emulatedShuffle(unsigned word, int lane) {
  if (lane < 0 || lane >= warp_size) fail("a shuffle names no lane");
  currentFiber().word = word;
  currentFiber().source_lane = lane;
  stopAt(Stop::Shuffle);
  return currentFiber().word;
}
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
const char* __asan_default_options() {
  return "detect_leaks=0:detect_odr_violation=0:symbolize=0:print_legend=0:detect_stack_use_after_"
         "return=0";
}
#pragma GCC visibility pop
}

}  // namespace fusewright::emulator

int main(int argc, char** argv) {
  using namespace fusewright::emulator;
  if (argc != 4) fail("usage: emulator_runner ARENA_FD MODULE ENTRY");
  launch = mapArena(std::stoi(argv[1]));
  if (launch == nullptr) fail("cannot map the arena");
  for (int rank = 0; rank < launch->cluster; ++rank) addBlock(argv[2], argv[3]);

  poisonGaps();
  std::minstd_rand random(launch->seed);
  for (const int number : shuffled(launch->blocks / launch->cluster, random)) {
    current_cluster = number;
    while (runCluster(random) != Stop::End) {
    }
  }
  std::_Exit(0);
}
