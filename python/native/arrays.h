// Arrays of other libraries, to and from Tensors, by DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "fusewright/tensor.h"

namespace fusewright::python {

/// The tensor keeps the array alive.
Tensor importArray(nanobind::handle array, bool writable);

/// Makes a library's arrays. With DLPack's C exchange API, which PyTorch has, memory and the
/// current stream are that library's too.
class ArrayLibrary {
 public:
  explicit ArrayLibrary(nanobind::handle array_type);

  bool hasExchangeApi() const { return api_ != nullptr; }

  /// A view of one of the library's arrays that has no owner, if the library offers that.
  std::optional<Tensor> borrow(nanobind::handle array) const;

  /// These two need the exchange API. Allocating needs no GIL.
  void* currentStream(Place place) const;
  std::shared_ptr<void> allocate(int64_t bytes, Place place) const;

  /// One of the library's arrays or, without the exchange API, an object for its `from_dlpack`.
  nanobind::object exportArray(Tensor tensor) const;

  struct ExchangeApi;

 private:
  const ExchangeApi* api_;
};

}  // namespace fusewright::python
