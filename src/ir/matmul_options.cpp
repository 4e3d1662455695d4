#include "ir/matmul_options.h"

namespace fusewright {
namespace {

// Bundles store these bits. No bit is set for the defaults.
constexpr int64_t tf32_bit = 1;
constexpr int64_t no_padding_bit = 2;

}  // namespace

MatmulOptions matmulOptionsOf(const Node& node) {
  const auto* bits = std::get_if<int64_t>(&node.value);
  if (node.kind != NodeKind::Matmul || bits == nullptr) return {};
  return {.tf32 = (*bits & tf32_bit) != 0, .pad = (*bits & no_padding_bit) == 0};
}

void setMatmulOptions(Node& matmul, MatmulOptions options) {
  const bool uses_tf32 = options.tf32 && matmul.dtype == DType::F32;
  const int64_t bits = (uses_tf32 ? tf32_bit : 0) | (options.pad ? 0 : no_padding_bit);
  matmul.value = bits != 0 ? Scalar(bits) : Scalar();
}

}  // namespace fusewright
