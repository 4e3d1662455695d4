// What the readers and writers of tensor files share.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fusewright/tensor.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/MemoryBuffer.h"
#include "support/error.h"

namespace fusewright {

constexpr llvm::StringLiteral npy_magic = "\x93NUMPY";

/// Maps the file, so that only the bytes that are looked at are fetched. Refuses the kinds of
/// file that are often mistaken for tensor files.
std::unique_ptr<llvm::MemoryBuffer> mapTensorFile(const std::filesystem::path& path);

/// Gives the file's contents to `read`, and puts the file's name before any UserError.
template <class Read>
auto readTensorFile(const std::filesystem::path& path, const Read& read) {
  try {
    return read(mapTensorFile(path)->getBuffer());
  } catch (const UserError& error) {
    throwUserError("cannot read {}: {}", path.string(), error.what());
  }
}

/// Removes `count` bytes from the front of `rest`. Throws if the file ends inside `what`.
llvm::StringRef takeBytes(llvm::StringRef& rest, uint64_t count, std::string_view what);

/// A copy of the little-endian elements that `bytes` starts with. Bools become 0 or 1.
Tensor tensorFromBytes(llvm::StringRef bytes, DType dtype, const std::vector<int64_t>& shape,
                       Layout layout);

/// The bytes of a tensor, which must be dense.
std::string_view bytesOfDense(const Tensor& tensor);

/// Throws unless the tensor, which is to be saved to `path`, is on the CPU.
void checkSavable(const std::filesystem::path& path, const Tensor& tensor);

/// Text from a file, shortened and without control characters, to quote in a message.
std::string excerpt(llvm::StringRef text);

}  // namespace fusewright
