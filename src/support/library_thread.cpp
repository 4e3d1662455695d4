#include "support/library_thread.h"

#include <pthread.h>

#include <atomic>
#include <thread>
#include <utility>
#include <vector>

#include "support/fork_guard.h"

namespace fusewright {
namespace {

using namespace std::chrono_literals;

// The largest kernel needs about 1 MiB. Pages that are never touched cost only address space.
constexpr size_t stack_bytes = size_t{32} << 20;
constexpr auto time_between_checks = 20ms;

using CancelFlag = std::shared_ptr<std::atomic<bool>>;

constinit thread_local bool is_library_thread = false;
/// Null unless the thread works on a task that can be cancelled.
constinit thread_local const std::atomic<bool>* is_cancelled = nullptr;

constinit std::atomic<void (*)()> interrupt_check = nullptr;
constinit std::atomic<bool> is_exiting = false;

/// Held to start a task, and throughout a fork.
constinit std::mutex starting;
constinit std::atomic<int> running_tasks = 0;

/// Starts a library thread, or returns nothing if the process may have no more threads. It uses
/// pthreads, because std::thread cannot choose its stack's size.
std::optional<pthread_t> startThread(std::function<void()> body) {
  using Body = std::function<void()>;
  auto owned = std::make_unique<Body>(std::move(body));
  const auto start = [](void* argument) -> void* {
    is_library_thread = true;
    (*std::unique_ptr<Body>(static_cast<Body*>(argument)))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread = {};
  const int error = pthread_create(&thread, &attributes, start, owned.get());
  pthread_attr_destroy(&attributes);
  if (error != 0) return std::nullopt;
  std::ignore = owned.release();
  return thread;
}

/// Starts a thread that shares the calling thread's cancel flag and ForkGuard. The caller must join
/// it.
std::optional<pthread_t> startHelper(const std::function<void()>& work) {
  return startThread([&work, flag = is_cancelled, is_guarded = ForkGuard::isHeld()] {
    is_cancelled = flag;
    if (is_guarded) ForkGuard::inherit();
    work();
  });
}

/// Counts as a running task from its construction to its destruction.
class Task {
 public:
  explicit Task(std::function<void()> work) : work_(std::move(work)) {
    const std::scoped_lock lock(starting);
    ++running_tasks;
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { --running_tasks; }

  std::shared_future<void> future() { return done_.get_future(); }

  void run() {
    try {
      // The work lets go of what it owns before anyone sees that it is done.
      std::exchange(work_, nullptr)();
      done_.set_value();
    } catch (...) {
      done_.set_exception(std::current_exception());
    }
  }

 private:
  std::function<void()> work_;
  std::promise<void> done_;
};

std::shared_future<void> start(std::function<void()> work, const CancelFlag& flag) {
  const auto task = std::make_shared<Task>(std::move(work));
  std::shared_future<void> done = task->future();
  const std::optional<pthread_t> thread = startThread([task, flag] {
    is_cancelled = flag.get();
    task->run();
  });
  if (thread) {
    pthread_detach(*thread);
  } else {
    // Without a thread to spare, the caller's own does the work.
    const bool was_library_thread = std::exchange(is_library_thread, true);
    task->run();
    is_library_thread = was_library_thread;
  }
  return done;
}

/// How many of the fork handlers have run on this thread. They may be registered several times.
constinit thread_local int pause_depth = 0;
/// Whether this thread has paused the others, and so must resume them.
constinit thread_local bool has_paused_others = false;

/// Runs before a fork or an exit. It waits for the tasks before it excludes ForkGuards, since tasks
/// take those. Calls that need no compile go on while the tasks finish.
void pauseOtherThreads() {
  if (pause_depth++ > 0) return;
  // A driver may fork a helper program from inside our calls. It must not wait for itself.
  has_paused_others = !is_library_thread && !ForkGuard::isHeld();
  if (!has_paused_others) return;
  starting.lock();
  while (running_tasks > 0) std::this_thread::sleep_for(1ms);
  ForkGuard::excludeAll();
}

template <bool IsForkedChild>
void resumeOtherThreads() {
  if (--pause_depth > 0 || !has_paused_others) return;
  ForkGuard::admitAll(IsForkedChild);
  starting.unlock();
}

struct ExitWaiter {
  ~ExitWaiter() {
    pauseOtherThreads();
    resumeOtherThreads<false>();
  }
};

/// A thread_local does the waiting, because exit() destroys those of its thread before any global.
void waitWhenThisThreadExits() {
  thread_local const ExitWaiter waiter;
}

[[maybe_unused]] const bool has_handlers = [] {
  waitWhenThisThreadExits();
  putForkHandlersFirst();
  return true;
}();

}  // namespace

void putForkHandlersFirst() {
  // Before a fork, the handlers that were registered last run first.
  pthread_atfork(pauseOtherThreads, resumeOtherThreads<false>, resumeOtherThreads<true>);
}

void throwIfCancelled() {
  if (is_cancelled != nullptr && (*is_cancelled || is_exiting)) throw Cancelled();
}

std::shared_future<void> startTask(std::function<void()> task) {
  return start(std::move(task), nullptr);
}

void runTask(std::function<void()> task) {
  // A fork may be waiting for the caller's guard, and would not let a new task start.
  if (is_library_thread || ForkGuard::isHeld()) return runOnLargeStack(task);

  const CancelFlag flag = std::make_shared<std::atomic<bool>>(false);
  auto unless_cancelled = [task = std::move(task)] {
    throwIfCancelled();
    task();
  };
  const std::shared_future<void> done = start(std::move(unless_cancelled), flag);
  try {
    waitInterruptibly(done);
  } catch (...) {
    *flag = true;
    throw;
  }
}

void runOnLargeStack(const std::function<void()>& work) {
  if (is_library_thread) return work();
  const ForkGuard guard;
  std::exception_ptr error;
  const std::function<void()> catching = [&] {
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
  };
  const std::optional<pthread_t> thread = startHelper(catching);
  if (!thread) return work();
  pthread_join(*thread, nullptr);
  if (error) std::rethrow_exception(error);
}

void runOnThreads(size_t threads, const std::function<void()>& work) {
  std::vector<pthread_t> helpers;
  helpers.reserve(threads);
  try {
    while (helpers.size() + 1 < threads) {
      const std::optional<pthread_t> helper = startHelper(work);
      if (!helper) break;
      helpers.push_back(*helper);
    }
  } catch (const std::bad_alloc&) {
    // Fewer threads do the same work.
  }
  work();
  for (const pthread_t helper : helpers) pthread_join(helper, nullptr);
}

void setInterruptCheck(void (*check)()) {
  interrupt_check = check;
}

void waitInterruptibly(const std::shared_future<void>& done) {
  if (void (*const check)() = interrupt_check) {
    while (done.wait_for(time_between_checks) != std::future_status::ready) check();
  }
  done.get();
}

void prepareForExit() {
  is_exiting = true;
  waitWhenThisThreadExits();
}

}  // namespace fusewright
