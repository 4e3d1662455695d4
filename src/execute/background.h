// The threads that compile for `prepare`.
#pragma once

#include <functional>
#include <future>

namespace fusewright {

/// As startTask, but only as many tasks run at once as there are cores.
std::shared_future<void> runInBackground(std::function<void()> task);

}  // namespace fusewright
