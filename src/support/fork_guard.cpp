// A readers-writer lock that prefers the writer, which is the thread that forks. It is made of
// plain atomics, because a pthread lock cannot be released in the child.
#include "support/fork_guard.h"

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

namespace fusewright {
namespace {

/// Every call takes a guard, so threads count themselves in different cache lines.
struct alignas(64) Counter {
  std::atomic<int> threads = 0;
};

constinit std::array<Counter, 32> counters;
constinit std::atomic<size_t> next_counter = 0;
constinit std::atomic<bool> is_closed = false;

struct ThreadState {
  int depth = 0;
  Counter* counter = nullptr;
};

constinit thread_local ThreadState this_thread;

/// Forks are rare, so both sides poll.
void sleepBriefly() {
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace

void ForkGuard::acquire() {
  ThreadState& state = this_thread;
  if (state.depth++ > 0) return;
  if (state.counter == nullptr) state.counter = &counters[next_counter++ % counters.size()];
  ++state.counter->threads;
  while (is_closed) {
    --state.counter->threads;
    while (is_closed) sleepBriefly();
    ++state.counter->threads;
  }
}

void ForkGuard::release() {
  ThreadState& state = this_thread;
  if (--state.depth == 0) --state.counter->threads;
}

bool ForkGuard::isHeld() {
  return this_thread.depth > 0;
}

void ForkGuard::inherit() {
  this_thread.depth = 1;
}

void ForkGuard::excludeAll() {
  is_closed = true;
  for (const Counter& counter : counters) {
    while (counter.threads > 0) sleepBriefly();
  }
  // Another library's fork handler may release a tensor on this thread.
  ++this_thread.depth;
}

void ForkGuard::admitAll(bool is_forked_child) {
  --this_thread.depth;
  // A thread of the parent may have counted itself, and been about to step back.
  if (is_forked_child) {
    for (Counter& counter : counters) counter.threads = 0;
  }
  is_closed = false;
}

}  // namespace fusewright
