#include "execute/background.h"

#include <condition_variable>
#include <thread>

#include "support/library_thread.h"

namespace fusewright {
namespace {

// Only tasks use these, and neither a fork nor an exit happens while a task runs.
std::mutex mutex;
std::condition_variable slot_freed;
unsigned taken_slots = 0;

/// Holds one count of a semaphore that has a count for each core.
class Slot {
 public:
  Slot() {
    const unsigned slots = std::max(1U, std::thread::hardware_concurrency());
    std::unique_lock lock(mutex);
    slot_freed.wait(lock, [&] { return taken_slots < slots; });
    ++taken_slots;
  }
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() {
    const std::scoped_lock lock(mutex);
    --taken_slots;
    slot_freed.notify_one();
  }
};

}  // namespace

std::shared_future<void> runInBackground(std::function<void()> task) {
  return startTask([task = std::move(task)] {
    const Slot slot;
    task();
  });
}

}  // namespace fusewright
