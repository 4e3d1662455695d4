// The arguments of one call of a loaded fusion or a jit function.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "arrays.h"
#include "interpreter.h"

namespace fusewright::python {

/// A number, or an array that the result keeps alive.
Argument argumentOf(nanobind::handle object, bool writable);

/// What a fusion does with an argument.
enum class Access : uint8_t {
  Read,
  View,  ///< An output is a view of it.
  Write,
};

/// The caller holds the objects until the call ends, so PyTorch's tensors are only borrowed.
struct Call {
  explicit Call(size_t count) {
    parkThreadAtExit();
    arguments.reserve(count);
  }

  void add(nanobind::handle object, Access access);

  std::vector<Argument> arguments;
  /// The first array on a GPU, or else the first array. The outputs get its library and its device.
  nanobind::handle like;
  Place place;
};

}  // namespace fusewright::python
