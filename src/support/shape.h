// Concrete shapes and strides.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fusewright/tensor.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

constexpr int max_rank = 16;
/// The most elements that a value may have, or that a tensor's strides may span.
constexpr int64_t max_elements = int64_t{1} << 48;

/// The number of elements. Throws if an extent is negative, or the nonzero ones multiply to more
/// than max_elements.
int64_t numelOf(llvm::ArrayRef<int64_t> shape);

/// Spells numbers as in "[8, 4096]".
std::string listText(llvm::ArrayRef<int64_t> numbers);

/// Spells a tensor's type as in "bf16[8, 4096]".
std::string typeText(DType dtype, llvm::ArrayRef<int64_t> shape);

/// The layout's name in .fuse text: "row_major", "column_major", "ncw", "nchw", "ncdhw", "nwc",
/// "nhwc" or "ndhwc".
std::string_view layoutName(Layout layout);
std::optional<Layout> layoutFromName(std::string_view name);

/// The bytes [begin, end) that a tensor's elements lie in, counted from its data pointer.
struct ByteSpan {
  int64_t begin = 0;
  int64_t end = 0;
};
ByteSpan byteSpanOf(const Tensor& tensor);

/// How many elements past the data pointer the element at a row-major position lies.
int64_t offsetOfPlace(const Tensor& tensor, int64_t place);

/// Whether two indices may refer to the same memory. It errs on the side of true.
bool mayOverlapItself(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides);

/// Copies between CPU tensors of one dtype and shape that do not overlap.
void copyElements(const Tensor& from, const Tensor& to);

/// The elements of a CPU tensor, in new memory.
Tensor copyOf(const Tensor& tensor, Layout layout = Layout::RowMajor);

/// The CPU tensor itself if it is dense and row-major, or else a copy that is.
Tensor asRowMajor(const Tensor& tensor);

}  // namespace fusewright
