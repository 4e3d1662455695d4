// The arguments of one call of a loaded fusion or a jit function.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <utility>
#include <vector>

#include "arrays.h"
#include "interpreter.h"

namespace fusewright::python {

/// A number, or an array that the result keeps alive.
Argument argumentOf(nanobind::handle object, bool writable);

bool isTorchTensor(nanobind::handle object);
/// PyTorch must have been imported.
ArrayLibrary torchLibrary();

/// The caller holds the objects until the call ends, so PyTorch's tensors are only borrowed.
struct Call {
  explicit Call(size_t count) {
    parkThreadAtExit();
    arguments.reserve(count);
  }

  void add(nanobind::handle object, bool written);

  std::vector<Argument> arguments;
  /// The first array on a GPU, or else the first of all. The outputs will be like it.
  nanobind::handle like;
  Place place;
};

/// An uninitialized PyTorch tensor and its data, or nulls if this quick way cannot make it.
std::pair<nanobind::object, void*> emptyTorchTensor(Place place, DType dtype,
                                                    std::span<const int64_t> shape,
                                                    std::span<const int64_t> strides);

/// An output that is a view of a borrowed tensor has no owner. This gives it one.
Tensor withOwner(Tensor output, const nanobind::tuple& objects);

}  // namespace fusewright::python
