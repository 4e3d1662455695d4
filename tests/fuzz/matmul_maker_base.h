// What the makers of random matmuls share.
#pragma once

#include <fmt/format.h>

#include "fusewright/builder.h"
#include "fuzz/random_case.h"

namespace fusewright::fuzz {

class MatmulMakerBase {
 protected:
  MatmulMakerBase(const std::string& name, uint64_t seed, bool general)
      : dice_(seed), general_(general), builder_(name) {}

  /// The number, or a named size that has it as its value.
  Extent maybeNamed(int64_t value) {
    if (!dice_.oneIn(general_ ? 2 : 8)) return value;
    const std::string name = fmt::format("n{}", sizes_.size());
    sizes_[name] = value;
    return Extent::named(name);
  }

  /// A new input of small whole numbers.
  Value whole(const Shape& shape, DType dtype) {
    return builder_.tensor(fmt::format("{}{}", whole_prefix, inputs_++), dtype, shape);
  }

  Dice dice_;
  bool general_;
  FusionBuilder builder_;
  Sizes sizes_;
  int inputs_ = 0;
};

}  // namespace fusewright::fuzz
