// Runs one launch, with each thread as a fiber. It is a process of its own so that a kernel which
// AddressSanitizer stops is a failure that the tests can report and shrink.
// usage: emulator_runner ARENA_FD MODULE ENTRY
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "emulator/arena.h"

namespace fusewright::emulator {
namespace {

constexpr int warp_size = 32;
constexpr size_t stack_bytes = size_t{96} * 1024;

enum class Stop : uint8_t { Shuffle, Barrier, End };

struct Fiber {
  ucontext_t context;
  Stop stop;
  unsigned word;
  int source_lane;
};

Launch* launch = nullptr;
void (*entry)(const char*) = nullptr;
std::vector<Fiber> fibers;
ucontext_t scheduler;
int current_thread = 0;
int current_block = 0;

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::_Exit(1);
}

void stopAt(Stop stop) {
  fibers[current_thread].stop = stop;
  swapcontext(&fibers[current_thread].context, &scheduler);
}

/// A fiber is one thread of every block in turn.
void fiberMain() {
  while (true) {
    entry(launch->arguments);
    stopAt(Stop::End);
  }
}

void makeFibers() {
  fibers.resize(launch->threads);
  void* stacks = mmap(nullptr, stack_bytes * fibers.size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* stack = static_cast<char*>(stacks);
  for (Fiber& fiber : fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = stack, .ss_size = stack_bytes};
    makecontext(&fiber.context, fiberMain, 0);
    // Or AddressSanitizer would clear the whole stack's shadow at every switch.
    fiber.context.uc_stack = {};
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
Stop runWarp(int first_thread, std::minstd_rand& random) {
  const std::span<Fiber> warp(&fibers[first_thread], warp_size);
  const std::vector<int> lanes = shuffled(warp_size, random);
  while (true) {
    for (const int lane : lanes) {
      current_thread = first_thread + lane;
      swapcontext(&scheduler, &warp[lane].context);
    }
    for (const Fiber& fiber : warp) {
      if (fiber.stop != warp[0].stop)
        fail("the lanes of a warp stop at different shuffles or barriers");
    }
    if (warp[0].stop != Stop::Shuffle) return warp[0].stop;
    unsigned words[warp_size];
    for (int lane = 0; lane < warp_size; ++lane) words[lane] = warp[warp[lane].source_lane].word;
    for (int lane = 0; lane < warp_size; ++lane) warp[lane].word = words[lane];
  }
}

void runBlock(std::minstd_rand& random) {
  const int warps = launch->threads / warp_size;
  for (int ended = 0; ended < warps;) {
    if (ended > 0) fail("some warps end while others wait at a barrier");
    for (const int warp : shuffled(warps, random))
      ended += runWarp(warp * warp_size, random) == Stop::End ? 1 : 0;
  }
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
  return current_block;
}
void emulatedBarrier() {
  stopAt(Stop::Barrier);
}
unsigned emulatedShuffle(unsigned word, int lane) {
  if (lane < 0 || lane >= warp_size) fail("a shuffle names no lane");
  fibers[current_thread].word = word;
  fibers[current_thread].source_lane = lane;
  stopAt(Stop::Shuffle);
  return fibers[current_thread].word;
}
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
const char* __asan_default_options() {
  return "detect_leaks=0:symbolize=0:print_legend=0:detect_stack_use_after_return=0";
}
#pragma GCC visibility pop
}

}  // namespace fusewright::emulator

int main(int argc, char** argv) {
  using namespace fusewright::emulator;
  if (argc != 4) fail("usage: emulator_runner ARENA_FD MODULE ENTRY");
  launch = mapArena(std::stoi(argv[1]));
  if (launch == nullptr) fail("cannot map the arena");
  void* module = dlopen(argv[2], RTLD_NOW);
  if (module != nullptr) entry = reinterpret_cast<void (*)(const char*)>(dlsym(module, argv[3]));
  if (entry == nullptr) fail(dlerror());

  poisonGaps();
  makeFibers();
  std::minstd_rand random(launch->seed);
  for (const int block : shuffled(launch->blocks, random)) {
    current_block = block;
    runBlock(random);
  }
  std::_Exit(0);
}
