#include "cuda/driver.h"

#include "support/error.h"

namespace fusewright {

const Driver& driver() {
  // Never destroyed: a tensor in static storage may release its memory after this would be.
  static const Driver* const api = new Driver;
  return *api;
}

void checkCuda(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  throw DeviceError(
      fmt::format("CUDA failed {}: {}", doing, reason != nullptr ? reason : "unknown error"));
}

ContextScope::ContextScope(CUcontext context) {
  // As a rule it is current already, and asking is one call where switching is two.
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  if (current != context) pushed_ = driver().cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

HousekeepingScope::HousekeepingScope(CUcontext context) : context_(context) {
  driver().cuThreadExchangeStreamCaptureMode(&other_mode_);
}

HousekeepingScope::~HousekeepingScope() {
  driver().cuThreadExchangeStreamCaptureMode(&other_mode_);
}

}  // namespace fusewright
