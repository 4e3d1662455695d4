// Chooses what runs a product on a CPU: oneDNN, or one of the library's built-in kernels.
#pragma once

#include "ir/graph.h"
#include "schedule/device_info.h"

namespace fusewright {

enum class CpuLibrary : uint8_t {
  OneDnn,
  /// Matmuls by packed panels. See cpu/panel_matmuls.h.
  Panels,
  /// 3 x 3 convolutions with fewer multiplications. See cpu/winograd.h.
  Winograd,
};

/// `right` is the shape of the product's second operand, and `is_weight` says whether that lies in
/// a weight. The first operand has no say, so that a weight is held in one layout for all calls.
CpuLibrary chooseCpuLibrary(const Node& product, llvm::ArrayRef<int64_t> right, bool is_weight,
                            const DeviceInfo& device);

std::string_view describe(CpuLibrary library);

}  // namespace fusewright
