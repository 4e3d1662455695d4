// Reuses the storages of large results on the CPU, where PyTorch has no caching allocator. Fresh
// pages cost a fault each, which takes longer than most kernels do to fill them.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

namespace fusewright::python {

/// An ordinary `torch.UntypedStorage` that nothing else refers to. The pool keeps a reference to
/// the last 256 MB that it gave out, and gives one out again once that reference is the only one
/// left. The caller holds the GIL.
nanobind::object pooledStorage(int64_t bytes);

}  // namespace fusewright::python
