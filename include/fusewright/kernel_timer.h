// Measures the time of each kernel in a call.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusewright/error.h"

namespace fusewright {

/// One launch of a generated kernel, or one call of a library.
struct KernelTime {
  /// What profilers call it, such as "fw_pointwise_0_norm" or "fw_matmul".
  std::string name;
  /// The name of a value that it writes. It is empty if none of them has a name.
  std::string result;
  double microseconds = 0;
};

/// While it lives, it times the kernels of all calls on its thread, of any Executable or Model. If
/// there are several, the newest does. Destroy it on the thread that made it.
///
/// On a GPU a timed call is not replayed as a CUDA graph, and one that is being captured is not
/// timed.
class FUSEWRIGHT_API KernelTimer {
 public:
  KernelTimer();
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer();

  /// The launches so far, in order. It waits for those that a GPU has not finished.
  std::vector<KernelTime> times() const;

 private:
  friend class BoundCall;
  friend class Executor;

  struct Launch {
    KernelTime time;
    /// Waits for the launch, and gives its microseconds.
    std::function<double()> await;
  };

  /// The timer of this thread, or null.
  static KernelTimer* current();

  /// The timer that this thread had before, or null.
  KernelTimer* outer_;
  std::vector<Launch> launches_;
};

}  // namespace fusewright
