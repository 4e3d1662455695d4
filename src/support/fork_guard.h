// Keeps a fork from copying state that another thread is in the middle of changing.
//
// A forked child has only the thread that forked. A lock that another thread held stays locked
// there for ever, and so does a static variable that it was initializing.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "fusewright/error.h"

namespace fusewright {

/// While a guard exists, a fork or an exit on another thread waits. Guards may be nested.
///
/// Call none of the user's code under a guard, which includes releasing a user's tensor. That code
/// may need Python's GIL, which the forking thread holds.
class FUSEWRIGHT_API ForkGuard {
 public:
  ForkGuard() { acquire(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { release(); }

  static void acquire();
  static void release();

  /// Whether the calling thread has a guard, of its own or inherited.
  static bool isHeld();
  /// Marks the calling thread as covered by the guard of the thread that created it. It must end
  /// before that guard is released.
  static void inherit();

  /// Waits until no thread has a guard, and lets none take one until `admitAll`.
  static void excludeAll();
  static void admitAll(bool is_forked_child);
};

/// A mutex that is never locked at a fork, since its owners hold a ForkGuard.
template <class Mutex>
class ForkSafe {
 public:
  void lock() {
    ForkGuard::acquire();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::release();
  }

  // NOLINTBEGIN(readability-identifier-naming): std::shared_lock calls these.
  void lock_shared() {
    ForkGuard::acquire();
    mutex_.lock_shared();
  }
  void unlock_shared() {
    mutex_.unlock_shared();
    ForkGuard::release();
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  Mutex mutex_;
};

using ForkSafeMutex = ForkSafe<std::mutex>;
using ForkSafeSharedMutex = ForkSafe<std::shared_mutex>;

}  // namespace fusewright
