// The threads that compile for `prepare`.
#pragma once

#include <functional>
#include <future>

namespace fusewright {

/// About as many tasks run at once as there are cores. A fork waits for all of them, since the
/// child would wait for ever for a kernel that they are making. So does the exit of the thread that
/// loaded the library, since they would crash once the compilers' globals are gone.
std::shared_future<void> runInBackground(std::function<void()> task);

}  // namespace fusewright
