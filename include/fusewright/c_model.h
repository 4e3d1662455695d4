// Loads ONNX models from C. It is in the library fusewright::onnx. A model is a
// FusewrightExecutable, which the functions of c_api.h describe, prepare, run and free. Later
// versions only add to this file.
#ifndef FUSEWRIGHT_C_MODEL_H
#define FUSEWRIGHT_C_MODEL_H

#include "fusewright/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// States a named size in terms of others, such as "total" as "past + length".
typedef struct FusewrightStatedSize {
  const char* name;
  const char* definition;
} FusewrightStatedSize;

/// Zero is each field's default, and a null pointer to the options stands for all defaults.
typedef struct FusewrightModelOptions {
  /// sizeof(FusewrightModelOptions), which tells the library which fields the caller knows.
  size_t struct_size;
  /// The outputs that a call returns, in order. By default it returns all.
  const char* const* outputs;
  size_t output_count;
  const FusewrightStatedSize* sizes;
  size_t size_count;
  /// If not 0, a decoder's KV cache is updated in place.
  uint64_t in_place_cache;
} FusewrightModelOptions;

/// Reads an .onnx file. On failure `*executable` is null.
FusewrightStatus fusewrightLoadModel(const char* path, const FusewrightModelOptions* options,
                                     FusewrightExecutable** executable);

/// The same for the contents of a file, which are not needed afterwards.
FusewrightStatus fusewrightLoadModelFromBytes(const void* contents, size_t bytes,
                                              const FusewrightModelOptions* options,
                                              FusewrightExecutable** executable);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
