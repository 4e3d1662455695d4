// The statements of one kernel as CUDA source.
#pragma once

#include <string>
#include <vector>

#include "lower/kernel.h"

namespace fusewright {

struct Declaration {
  std::string type;
  std::string name;
};

struct KernelBody {
  std::vector<Declaration> parameters;
  /// The statements, which expect the block's index in a variable `block_number`.
  std::string code;
};

/// With `anonymous`, no name depends on the user's.
KernelBody emitBody(const Kernel& kernel, bool anonymous);

}  // namespace fusewright
