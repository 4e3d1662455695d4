// What a program that embeds a fusion or a model can learn about its inputs and outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusewright/dtype.h"
#include "fusewright/extent.h"
#include "fusewright/fusion.h"

namespace fusewright {

/// An input or an output.
struct TensorInfo {
  std::string name;
  /// Only the output of a model may have none.
  std::optional<DType> dtype;
  /// It is not set if a model's file does not even give a rank. A host scalar has rank 0.
  std::optional<std::vector<Extent>> shape;
  /// Set if a model declares it as uint16, uint32 or uint64. `dtype` is then the signed type of the
  /// same width, in which its bits are passed.
  bool is_unsigned = false;
};

FUSEWRIGHT_API std::vector<TensorInfo> inputsOf(const Fusion& fusion);
FUSEWRIGHT_API std::vector<TensorInfo> outputsOf(const Fusion& fusion);

}  // namespace fusewright
