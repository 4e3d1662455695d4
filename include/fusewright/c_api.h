// Runs fusions from C, or from any language that can call it. Later versions only add to this file.
// Any thread may call these functions, also on one executable at once.
#ifndef FUSEWRIGHT_C_API_H
#define FUSEWRIGHT_C_API_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum FusewrightStatus {
  FusewrightOk = 0,
  /// A fusion, argument or file is wrong.
  FusewrightUserError = 1,
  /// No driver, no NVRTC, too little memory, or a fault on the device.
  FusewrightDeviceError = 2,
  /// A bug in fusewright.
  FusewrightInternalError = 3,
} FusewrightStatus;

typedef struct FusewrightExecutable FusewrightExecutable;

typedef struct FusewrightSize {
  const char* name;
  int64_t value;
} FusewrightSize;

/// Zero is each field's default, and a null pointer to the options stands for all defaults.
typedef struct FusewrightOptions {
  /// sizeof(FusewrightOptions), which tells the library which fields the caller knows.
  size_t struct_size;
  /// For named sizes that no input's shape gives.
  const FusewrightSize* sizes;
  size_t size_count;
  /// By default the GPU of the first input that is on one, or else the CPU.
  DLDevice device;
  /// A CUstream or cudaStream_t. Without `allocate`, it must outlive the outputs.
  void* stream;
  /// For random ops.
  uint64_t seed;
  /// Gives memory for outputs and intermediates, aligned to 16 bytes, or null if there is none.
  void* (*allocate)(void* context, size_t bytes);
  /// Takes it back: an output's in its deleter, and an intermediate's as soon as its last kernel is
  /// queued, so reuse must be ordered on `stream`. It may be null, as for an arena.
  void (*release)(void* context, void* data);
  void* context;
  /// If not 0, a row's result has the same bits whatever batch it is in, at some cost in speed.
  uint64_t batch_invariant;
  /// If set, fusewrightRun waits for its kernels, and then calls this for each in turn, with
  /// `context`. `name` is what profilers call the kernel, and `result` is the name of a value that
  /// it writes, or "". Both are valid only during this callback.
  void (*on_kernel_time)(void* context, const char* name, const char* result, double microseconds);
  /// Tensors of the caller that the first outputs are written into. One whose data is null is
  /// allocated as usual. The DLManagedTensor of such an output points into the caller's memory.
  const DLTensor* into;
  size_t into_count;
} FusewrightOptions;

/// An input or an output. Its pointers are valid until the executable is freed.
typedef struct FusewrightTensorInfo {
  const char* name;
  /// All zeros for the output of a model that declares no type.
  DLDataType dtype;
  /// -1 if a model declares no rank.
  int32_t ndim;
  /// For each axis: its extent, or -1 if that depends on a named size.
  const int64_t* shape;
  /// For each axis: its extent as text, such as "batch" or "768".
  const char* const* extents;
} FusewrightTensorInfo;

/// Reads a .fuse file or a bundle. A bundle holds machine code, so trust it as you would a library.
/// On failure `*executable` is null.
FusewrightStatus fusewrightLoad(const char* path, FusewrightExecutable** executable);

/// No call on it may be running. Its outputs stay valid. Null is ignored.
void fusewrightFree(FusewrightExecutable* executable);

/// These two give 0 for null.
size_t fusewrightInputCount(const FusewrightExecutable* executable);
size_t fusewrightOutputCount(const FusewrightExecutable* executable);

FusewrightStatus fusewrightDescribeInput(const FusewrightExecutable* executable, size_t number,
                                         FusewrightTensorInfo* info);
FusewrightStatus fusewrightDescribeOutput(const FusewrightExecutable* executable, size_t number,
                                          FusewrightTensorInfo* info);

/// Checks the inputs, and compiles what fusewrightRun would: in the background if `wait` is 0. An
/// input's data may be null, which stands for aligned memory.
FusewrightStatus fusewrightPrepare(const FusewrightExecutable* executable, const DLTensor* inputs,
                                   size_t input_count, const FusewrightOptions* options, int wait);

/// Takes the inputs in order; those with defaults may be left off the end. A number is a CPU tensor
/// of rank 0. On a GPU it returns once the kernels are queued.
///
/// The caller frees each output with its deleter. One that is written in place, or is a view,
/// points into its input's memory. On failure all are null.
FusewrightStatus fusewrightRun(const FusewrightExecutable* executable, const DLTensor* inputs,
                               size_t input_count, DLManagedTensor** outputs, size_t output_count,
                               const FusewrightOptions* options);

/// Why this thread's last failed call did so, or "". It is valid until the next one fails.
const char* fusewrightLastError(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
