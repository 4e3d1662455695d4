#include "schedule/cpu_library.h"

#include "ir/contraction.h"
#include "support/error.h"

namespace fusewright {
namespace {

// The built-in kernels are written for AVX2.
constexpr int avx2_bytes = 32;
// With fewer channels or filters, the transforms cost as much as they save.
constexpr int64_t least_winograd_channels = 16;
// A transformed pixel times a transformed filter is at most 4 * 255 * 9 * 128. This many of those
// still sum in 32 bits.
constexpr int64_t max_winograd_byte_channels = 1024;

bool suitsWinograd(const Node& product, llvm::ArrayRef<int64_t> filters) {
  if (product.kind != NodeKind::Convolution || product.groups != 1) return false;
  if (!llvm::equal(filters.drop_front(2), std::array{3, 3})) return false;
  const auto is_dense = [](const Slide& slide) { return slide.stride == 1 && slide.dilation == 1; };
  if (!llvm::all_of(product.slides, is_dense)) return false;
  const int64_t channels = filters[1];
  if (std::min(filters[0], channels) < least_winograd_channels) return false;
  // The channels must fill whole vectors: 16 widened bytes, or 8 floats.
  if (isByteProduct(product)) return channels % 16 == 0 && channels <= max_winograd_byte_channels;
  return channels % 8 == 0;
}

bool suitsFloatPanels(const Node& product, llvm::ArrayRef<int64_t> right) {
  // With fewer columns, the empty part of the last panel and the copies of a convolution's windows
  // cost too much.
  constexpr int64_t least_columns = 64;
  if (product.kind == NodeKind::Matmul) return right.back() >= least_columns;
  return product.groups == 1 && right[0] >= least_columns;
}

}  // namespace

CpuLibrary chooseCpuLibrary(const Node& product, llvm::ArrayRef<int64_t> right, bool is_weight,
                            const DeviceInfo& device) {
  if (isByteProduct(product)) {
    if (device.has_vnni || device.vector_bytes < avx2_bytes) return CpuLibrary::OneDnn;
    return suitsWinograd(product, right) ? CpuLibrary::Winograd : CpuLibrary::Panels;
  }
  // With AVX-512, oneDNN multiplies twice as many floats at once.
  if (device.vector_bytes != avx2_bytes) return CpuLibrary::OneDnn;
  if (suitsWinograd(product, right)) return CpuLibrary::Winograd;
  return is_weight && suitsFloatPanels(product, right) ? CpuLibrary::Panels : CpuLibrary::OneDnn;
}

std::string_view describe(CpuLibrary library) {
  switch (library) {
    case CpuLibrary::OneDnn: return "oneDNN";
    case CpuLibrary::Panels: return "built-in";
    case CpuLibrary::Winograd: return "built-in Winograd";
  }
  FW_BUG("unknown library");
}

}  // namespace fusewright
