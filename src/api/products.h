// What a host with its own library for products, as PyTorch is, asks of the compiler about them.
// The library exports these, but the header is not installed and may change.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "fusewright/fusion.h"
#include "fusewright/tensor.h"

namespace fusewright {

struct ProductSurvey {
  /// The names of the products that the compiler turns into something faster than a plain call of a
  /// library: those of fused attention and, on a GPU, those with a vector and patch convolutions.
  std::vector<std::string> rewritten;
  /// Why an attention is not fused, by the name of its second matmul.
  std::map<std::string, std::string> unfused_attention;
};

FUSEWRIGHT_API ProductSurvey surveyProducts(const Fusion& fusion, Place place);

/// The zeros that a GPU's matmul gets appended to its M, K and N. See simplify/pad_matmuls.h.
FUSEWRIGHT_API std::array<int64_t, 3> paddingOfMatmul(int element_bytes,
                                                      std::array<int64_t, 3> sides,
                                                      bool a_is_transposed, bool b_is_transposed);

}  // namespace fusewright
