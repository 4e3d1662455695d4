#include "cuda/driver.h"

#include "support/error.h"

namespace fusewright {
namespace {

constexpr int oldest_driver = 12000;

struct MissingFunction {
  const char* name = nullptr;
  int since = 0;
};

/// The last function that this thread called and the driver lacks.
thread_local MissingFunction missing_function;

/// The result of a function that the driver lacks. No real function returns it.
constexpr CUresult missing_function_result = static_cast<CUresult>(CUDA_ERROR_UNKNOWN + 1);

}  // namespace

std::string cudaVersionText(int version) {
  return fmt::format("{}.{}", cudaMajor(version), version % 1000 / 10);
}

SharedLibrary Driver::open() {
  return SharedLibrary({.title = "the NVIDIA driver",
                        .variable = "FUSEWRIGHT_CUDA_DRIVER",
                        .names = {"libcuda.so.1"},
                        .places = {LibrarySearch::on_loader_path},
                        .advice = "install it"});
}

int Driver::checkedVersion() const {
  int found = 0;
  const CUresult result = FW_FIND(library, cuDriverGetVersion)(&found);
  if (result == CUDA_ERROR_STUB_LIBRARY)
    throw DeviceError(fmt::format(
        "{} is a toolkit's stub, not the NVIDIA driver; take its folder off the loader's path",
        library.path()));
  if (result != CUDA_SUCCESS)
    throw DeviceError(fmt::format("the NVIDIA driver at {} does not tell its version (error {})",
                                  library.path(), static_cast<int>(result)));
  if (found < oldest_driver)
    throw DeviceError(
        fmt::format("the NVIDIA driver at {} is for CUDA {}; fusewright needs one for CUDA 12.0 or "
                    "later, which is release 525 or later",
                    library.path(), cudaVersionText(found)));
  return found;
}

void* Driver::find(const char* name, int since) const {
  const auto get_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(library.find("cuGetProcAddress_v2"));
  void* address = nullptr;
  CUdriverProcAddressQueryResult status{};
  const CUresult result = get_address(name, &address, since, CU_GET_PROC_ADDRESS_DEFAULT, &status);
  return result == CUDA_SUCCESS ? address : nullptr;
}

CUresult Driver::failAsMissing(const char* name, int since) {
  missing_function = {name, since};
  return missing_function_result;
}

const Driver& driver() {
  // Never destroyed: a tensor in static storage may release its memory after this would be.
  static const Driver* const api = new Driver;
  return *api;
}

std::string describeDriver() {
  return driver().library.describe("CUDA " + cudaVersionText(driver().version));
}

void checkCuda(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == missing_function_result)
    throw DeviceError(fmt::format(
        "CUDA failed {}: the driver at {} lacks {}; install NVIDIA's driver for CUDA {} "
        "or later",
        doing, driver().library.path(), missing_function.name,
        cudaVersionText(std::max(missing_function.since, oldest_driver))));
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  throw DeviceError(
      fmt::format("CUDA failed {}: {}", doing, reason != nullptr ? reason : "unknown error"));
}

ContextScope::ContextScope(CUcontext context) {
  // The context is usually current already, and asking takes one call where switching takes two.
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
