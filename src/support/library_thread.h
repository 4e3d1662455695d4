// The library's own threads, on which it plans and compiles. This includes nothing of LLVM, since
// the CLI, the ONNX importer and the Python package use it too.
//
// They have large stacks, so the caller's may be small. The caller only waits, so it can be
// interrupted. A fork waits for them, because the child would never get the kernels that they are
// making. So does an exit, because they would crash once the compilers' globals are destroyed.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>

#include "fusewright/error.h"

namespace fusewright {

/// Ends a task that nobody waits for any more.
class FUSEWRIGHT_API Cancelled : public Error {
 public:
  Cancelled() : Error("the compile was cancelled") {}
};

/// Long work calls this between its steps. It does nothing on a user's thread.
void throwIfCancelled();

/// Starts a task that is never cancelled.
std::shared_future<void> startTask(std::function<void()> task);

/// Runs a task and waits for it. If the wait is interrupted, the task is cancelled but may run on
/// for a while, so it must own all that it uses.
void runTask(std::function<void()> task);

/// As runTask, for a task with a result.
template <class Task>
auto resultOfTask(Task task) {
  const auto result = std::make_shared<std::optional<decltype(task())>>();
  runTask([result, task = std::move(task)] { result->emplace(task()); });
  return std::move(*result).value();
}

/// Runs `work` on a library thread. It waits to the end, so `work` may use the caller's variables.
FUSEWRIGHT_API void runOnLargeStack(const std::function<void()>& work);

/// Runs `work` on this thread and on up to `threads` - 1 others. It must not throw.
void runOnThreads(size_t threads, const std::function<void()>& work);

/// A thread that waits for a task calls `check` every few milliseconds, with no lock held. What it
/// throws interrupts the wait. A host language uses this for Ctrl-C.
FUSEWRIGHT_API void setInterruptCheck(void (*check)());
FUSEWRIGHT_API void waitInterruptibly(const std::shared_future<void>& done);

/// Call it after starting a library that guarded code uses, and that locks itself before a fork. If
/// that library's handler ran first, the fork would wait for threads that wait for that lock.
void putForkHandlersFirst();

/// For a host that exits while other threads may be in calls. From now on, a call that has to
/// compile throws Cancelled. The exit of the calling thread waits for the tasks that still run.
FUSEWRIGHT_API void prepareForExit();

}  // namespace fusewright
