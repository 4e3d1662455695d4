// Arrays of other libraries, to and from Tensors, by DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include "fusewright/tensor.h"

namespace fusewright::python {

/// The tensor keeps the array alive.
Tensor importArray(nanobind::handle array, bool writable);
bool isWritable(nanobind::handle array);

/// Makes a library's arrays. With DLPack's C exchange API, which PyTorch has, memory and the
/// current stream are that library's too.
class ArrayLibrary {
 public:
  explicit ArrayLibrary(nanobind::handle array_type);

  bool hasExchangeApi() const { return api_ != nullptr; }

  /// Returns a description that points into one of the library's arrays, and is valid until that
  /// array changes. It needs the exchange API with its optional function for this, which PyTorch
  /// has.
  DLTensor describe(nanobind::handle array) const;

  /// `currentStream` and `allocate` need the exchange API. Allocating needs no GIL.
  void* currentStream(Place place) const;
  std::shared_ptr<void> allocate(int64_t bytes, Place place) const;

  /// Returns one of the library's arrays or, without the exchange API, an object to pass to its
  /// `from_dlpack`.
  nanobind::object exportArray(Tensor tensor, bool read_only = false) const;

  struct ExchangeApi;

 private:
  const ExchangeApi* api_;
};

}  // namespace fusewright::python
