// PyTorch's tensors, to and from Tensors.
//
// DLPack describes an argument, but it has no place for a tensor's lazy negation, tangent or
// subclass, so those are resolved or refused here. A result is a tensor that PyTorch itself has
// allocated: one that wraps foreign memory could not be resized or protected by `record_stream`.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>

#include "arrays.h"

namespace fusewright::python {

bool isTorchImported();
bool isTorchTensor(nanobind::handle object);
/// PyTorch must have been imported.
ArrayLibrary torchLibrary();

/// Throws if autograd expects the call to record a gradient or to pass on a tangent.
void checkNotDifferentiated(nanobind::handle tensor);

/// A view of the tensor that does not keep it alive. Returns nothing if the tensor's memory does
/// not hold its values, as for a lazily negated tensor.
std::optional<Tensor> borrowTorchTensor(nanobind::handle tensor);
/// Keeps the tensor alive. Unless it is `written`, it may be a copy with the same values.
Tensor importTorchTensor(nanobind::handle tensor, bool written);

/// Allocates a PyTorch tensor, for RunOptions::allocate_result. It takes the GIL itself.
std::shared_ptr<void> allocateTorchResult(Place place, DType dtype, std::span<const int64_t> shape,
                                          std::span<const int64_t> strides);

/// How an exported tensor relates to the PyTorch tensor that owns its memory.
enum class Export : uint8_t {
  Result,  ///< It may be that very tensor.
  Alias,   ///< It is another tensor on the same storage, which autograd does not know of.
  View,    ///< It is a view of that tensor, and shares its version counter.
};
/// If no PyTorch tensor owns the memory, the result is a copy.
nanobind::object exportTorchTensor(const Tensor& tensor, Export kind);

}  // namespace fusewright::python
