// What the C API shares with its part for ONNX models, which is in another library. The library
// exports this, but the header is not installed and may change.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "fusewright/c_api.h"
#include "fusewright/executable.h"
#include "fusewright/tensor_info.h"
#include "support/error.h"

namespace fusewright {

/// What a FusewrightExecutable calls: a fusion or a model.
struct Callable {
  std::string name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// For each input, whether it is a host scalar.
  std::vector<bool> takes_number;
  std::function<std::vector<Tensor>(std::vector<Argument>, const RunOptions&)> run;
  std::function<std::shared_future<void>(const std::vector<Argument>&, const RunOptions&)> prepare;
};

/// Sets `*executable` to what `load` gives, or to null if that throws.
FUSEWRIGHT_API FusewrightStatus loadForC(FusewrightExecutable** executable,
                                         const std::function<Callable()>& load);

template <class T>
T* notNull(T* pointer, const char* name) {
  if (pointer == nullptr) throwUserError("'{}' is null", name);
  return pointer;
}

template <class T>
std::span<T> spanOf(T* items, size_t count, const char* name) {
  return {count == 0 ? items : notNull(items, name), count};
}

/// Copies the fields that this library knows. The caller's header may be older or newer, so its
/// struct may be shorter or longer.
template <class Options>
Options knownFields(const Options* given, const char* type_name) {
  Options known{};
  if (given == nullptr) return known;
  const size_t size = given->struct_size;
  if (size == 0 || size % sizeof(uint64_t) != 0)
    throwUserError("the options' struct_size is {}; set it to sizeof({})", size, type_name);
  const std::span bytes(reinterpret_cast<const char*>(given), size);
  const size_t shared = std::min(size, sizeof(known));
  if (std::ranges::any_of(bytes.subspan(shared), [](char byte) { return byte != 0; }))
    throwUserError("the options set a field that this version of fusewright lacks; update it");
  std::memcpy(&known, given, shared);
  return known;
}

}  // namespace fusewright
