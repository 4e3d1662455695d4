#include "execute/background.h"

#include <pthread.h>

#include <list>
#include <thread>
#include <utility>

namespace fusewright {
namespace {

std::mutex mutex;
// Never destroyed, since other threads may add to it until the process ends.
auto* const tasks = new std::list<std::shared_future<void>>();

void lockWhenIdle() {
  mutex.lock();
  for (const std::shared_future<void>& task : *tasks) task.wait();
  tasks->clear();
}

void unlock() {
  mutex.unlock();
}

struct WaitsAtExit {
  ~WaitsAtExit() {
    lockWhenIdle();
    unlock();
  }
};

[[maybe_unused]] const int handlers = [] {
  // exit() destroys its thread's own objects before any global, whenever that was made.
  thread_local const WaitsAtExit waiter;
  return pthread_atfork(lockWhenIdle, unlock, unlock);
}();

bool isDone(const std::shared_future<void>& task) {
  return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

std::shared_future<void> runInBackground(std::function<void()> task) {
  const std::scoped_lock lock(mutex);
  tasks->remove_if(isDone);
  const int cores = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  std::shared_future<void> before;
  if (std::ssize(*tasks) >= cores) before = *std::prev(tasks->end(), cores);
  // The future keeps the function, so that lets go of what it holds.
  auto run = [before = std::move(before), task = std::move(task)]() mutable {
    if (before.valid()) std::exchange(before, {}).wait();
    std::exchange(task, nullptr)();
  };
  return tasks->emplace_back(std::async(std::launch::async, std::move(run)));
}

}  // namespace fusewright
