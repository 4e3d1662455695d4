// The threads that compile for `prepare`.
#pragma once

#include <functional>
#include <future>

namespace fusewright {

/// Runs the task on a library thread. Only as many of these tasks run at once as there are cores.
std::shared_future<void> runInBackground(std::function<void()> task);

}  // namespace fusewright
