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

/// Parses the header, and removes it from the front of a file's contents.
NpyHeader takeNpyHeader(llvm::StringRef& contents);

/// The bytes that precede the data in a file of version 1.0.
std::string npyHeaderBytes(const NpyHeader& header);

}  // namespace fusewright
