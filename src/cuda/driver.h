// The CUDA driver API.
#pragma once

#include <cuda.h>

#include "support/shared_library.h"

namespace fusewright {

struct Driver {
  SharedLibrary library{
      "FUSEWRIGHT_CUDA_DRIVER", {"libcuda.so.1"}, "the NVIDIA driver", "install it"};
  FW_IMPORT(cuInit);
  FW_IMPORT(cuGetErrorString);
  FW_IMPORT(cuDeviceGetCount);
  FW_IMPORT(cuDeviceGet);
  FW_IMPORT(cuDeviceGetName);
  FW_IMPORT(cuDeviceGetAttribute);
  FW_IMPORT(cuDevicePrimaryCtxRetain);
  FW_IMPORT(cuCtxGetCurrent);
  FW_IMPORT(cuCtxPushCurrent);
  FW_IMPORT(cuCtxPopCurrent);
  FW_IMPORT(cuModuleLoadData);
  FW_IMPORT(cuModuleGetFunction);
  FW_IMPORT(cuFuncGetAttribute);
  FW_IMPORT(cuFuncSetAttribute);
  FW_IMPORT(cuLaunchKernelEx);
  FW_IMPORT(cuTensorMapEncodeTiled);
  FW_IMPORT(cuMemAlloc);
  FW_IMPORT(cuMemFree);
  FW_IMPORT(cuMemAllocAsync);
  FW_IMPORT(cuMemFreeAsync);
  FW_IMPORT(cuMemGetInfo);
  FW_IMPORT(cuMemHostAlloc);
  FW_IMPORT(cuMemFreeHost);
  FW_IMPORT(cuMemcpyAsync);
  FW_IMPORT(cuStreamCreate);
  FW_IMPORT(cuStreamDestroy);
  FW_IMPORT(cuStreamSynchronize);
  FW_IMPORT(cuStreamGetId);
  FW_IMPORT(cuStreamIsCapturing);
  FW_IMPORT(cuStreamBeginCapture);
  FW_IMPORT(cuStreamEndCapture);
  FW_IMPORT(cuThreadExchangeStreamCaptureMode);
  FW_IMPORT(cuGraphInstantiate);
  FW_IMPORT(cuGraphLaunch);
  FW_IMPORT(cuGraphExecDestroy);
  FW_IMPORT(cuGraphDestroy);
  FW_IMPORT(cuEventCreate);
  FW_IMPORT(cuEventRecord);
  FW_IMPORT(cuEventSynchronize);
  FW_IMPORT(cuStreamWaitEvent);
  FW_IMPORT(cuEventElapsedTime);
  FW_IMPORT(cuEventDestroy);
};

/// Throws DeviceError if there is none.
const Driver& driver();

/// Throws DeviceError, saying what failed, unless the result is success.
void checkCuda(CUresult result, const char* doing);

/// Makes a context current on this thread while it lives. The thread may have none, or another.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  /// A failure shows in the next call. Not throwing here lets memory be released during exit.
  bool pushed_ = false;
};

/// A ContextScope for the library's own housekeeping: allocating, freeing, loading and waiting.
///
/// While any thread captures a CUDA graph, such a call would by default invalidate the capture. A
/// destructor cannot know of one, and a garbage collector may run it at any time.
class HousekeepingScope {
 public:
  explicit HousekeepingScope(CUcontext context);
  HousekeepingScope(const HousekeepingScope&) = delete;
  HousekeepingScope& operator=(const HousekeepingScope&) = delete;
  ~HousekeepingScope();

 private:
  ContextScope context_;
  /// The capture mode that the thread is not in at present.
  CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace fusewright
