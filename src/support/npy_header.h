// The start of an .npy file: a version, then a Python dict that describes the array.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "llvm/ADT/StringRef.h"

namespace fusewright {

struct NpyHeader {
  /// NumPy's code for a byte order and a dtype, such as "<f4".
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

/// Removes the header from the front of a file's contents.
NpyHeader takeNpyHeader(llvm::StringRef& contents);

/// All that comes before the data, in version 1.0.
std::string npyHeaderBytes(const NpyHeader& header);

}  // namespace fusewright
