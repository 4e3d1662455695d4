// The library's own threads, on which it plans and compiles. This includes nothing of LLVM, since
// the CLI, the ONNX importer and the Python package use it too.
//
// These threads have large stacks, so a caller's stack may be small. The caller only waits, so it
// can be interrupted.
//
// A fork waits for their tasks, because the child would never get the kernels that they are
// compiling. An exit waits too, because a task would crash once the compilers' globals are
// destroyed.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>

#include "fusewright/error.h"

namespace fusewright {

/// Thrown inside a task that nobody waits for any more, to end it.
class FUSEWRIGHT_API Cancelled : public Error {
 public:
  Cancelled() : Error("the compile was cancelled") {}
};

/// Throws Cancelled if the current task was cancelled. Long work calls it between its steps. It
/// does nothing on a user's thread.
void throwIfCancelled();

/// Starts a task that is never cancelled.
std::shared_future<void> startTask(std::function<void()> task);

/// Runs a task and waits for it. If the wait is interrupted, the task is cancelled but may run on
/// for a while, so it must own all that it uses.
void runTask(std::function<void()> task);

/// Runs a task as runTask does, and returns its result.
template <class Task>
auto resultOfTask(Task task) {
  const auto result = std::make_shared<std::optional<decltype(task())>>();
  runTask([result, task = std::move(task)] { result->emplace(task()); });
  return std::move(*result).value();
}

/// Runs `work` on a library thread. It waits to the end, so `work` may use the caller's variables.
FUSEWRIGHT_API void runOnLargeStack(const std::function<void()>& work);

/// Runs `work` on this thread and on up to `threads` - 1 others. `work` must not throw.
void runOnThreads(size_t threads, const std::function<void()>& work);

/// A thread that waits for a task calls `check` every few milliseconds, with no lock held. What it
/// throws interrupts the wait. A host language uses this for Ctrl-C.
FUSEWRIGHT_API void setInterruptCheck(void (*check)());
FUSEWRIGHT_API void waitInterruptibly(const std::shared_future<void>& done);

/// Registers our fork handlers again, so that they run before those of other libraries. Call it
/// after starting a library that takes a lock before a fork, if code under a ForkGuard uses that
/// library. Otherwise the fork would hold that lock while it waits for a guarded thread that needs
/// it.
void putForkHandlersFirst();

/// Call it before exiting while other threads may be in calls. From now on, a call that has to
/// compile throws Cancelled. The exit of the calling thread waits for the tasks that still run.
FUSEWRIGHT_API void prepareForExit();

}  // namespace fusewright
