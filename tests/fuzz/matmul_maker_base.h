// What the makers of random matmuls share.
#pragma once

#include <fmt/format.h>

#include "fusewright/builder.h"
#include "fuzz/random_case.h"

namespace fusewright::fuzz {

class MatmulMakerBase {
 protected:
  MatmulMakerBase(const std::string& name, uint64_t seed, bool general)
      : dice(seed), general(general), builder(name) {}

  /// The number, or a named size that has it as its value.
  Extent maybeNamed(int64_t value) {
    if (!dice.oneIn(general ? 2 : 8)) return value;
    const std::string name = fmt::format("n{}", sizes.size());
    sizes[name] = value;
    return Extent::named(name);
  }

  /// A new input of small whole numbers.
  Value whole(const Shape& shape, DType dtype) {
    return builder.tensor(fmt::format("{}{}", whole_prefix, inputs++), dtype, shape);
  }

  Dice dice;
  bool general;
  FusionBuilder builder;
  Sizes sizes;
  int inputs = 0;
};

}  // namespace fusewright::fuzz
