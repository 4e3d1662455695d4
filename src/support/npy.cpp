// NumPy's .npy format.
#include "support/npy.h"

#include <algorithm>
#include <array>

#include "support/dtype.h"
#include "support/element.h"
#include "support/error.h"
#include "support/file_batch.h"
#include "support/npy_header.h"
#include "support/packing.h"
#include "support/runs.h"
#include "support/shape.h"
#include "support/tensor_bytes.h"

namespace fusewright {
namespace {

struct TypeCode {
  DType dtype;
  /// NumPy's code: a letter for the kind, and the size in bytes.
  llvm::StringLiteral code;
};

constexpr std::array<TypeCode, 13> type_codes = {{
    {DType::Bool, "b1"},
    {DType::I8, "i1"},
    {DType::U8, "u1"},
    {DType::I16, "i2"},
    {DType::I32, "i4"},
    {DType::I64, "i8"},
    {DType::F16, "f2"},
    {DType::F32, "f4"},
    {DType::F64, "f8"},
    {DType::C64, "c8"},
    {DType::C128, "c16"},
    // What ml_dtypes writes. They are only read, since numpy.load gets no numbers from them.
    {DType::BF16, "V2"},
    {DType::F8E5M2, "f1"},
}};

bool isMissingFromNumPy(DType dtype) {
  return isNarrowFloat(dtype) && dtype != DType::F16;
}

[[noreturn]] void throwUnsupported(llvm::StringRef descr, llvm::StringRef code) {
  std::string name = "'" + excerpt(descr) + "'";
  std::string_view fix = "save an array of bools, signed integers or floats";
  uint8_t bytes = 0;
  const bool has_size = !code.substr(1).getAsInteger(10, bytes);
  if (code.starts_with("u") && has_size) {
    name = fmt::format("uint{}", 8 * bytes);
    fix = bytes == 2 ? "convert with .astype('int32')" : "convert with .astype('int64')";
  } else if (code.starts_with("f") && has_size) {
    name = fmt::format("float{}", 8 * bytes);
    fix = "convert with .astype('float64')";
  } else if (code.starts_with("c") && has_size) {
    name = fmt::format("complex{}", 8 * bytes);
    fix = "convert with .astype('complex128')";
  } else if (code.starts_with("O")) {
    name = "object";
  } else if (code.starts_with("U") || code.starts_with("S")) {
    name += " (text)";
  } else if (code == "V1") {
    name += " (raw bytes)";
    fix =
        "if it is ml_dtypes' float8_e4m3fn, load it as f8e4m3, or else convert it with "
        ".astype('float32')";
  }
  throwUserError("the dtype {} is not supported; {}", name, fix);
}

DType dtypeFromDescr(llvm::StringRef descr, std::optional<DType> expected) {
  const llvm::StringRef code = descr.ltrim("<>|=");
  // ml_dtypes saves all its one-byte types but e5m2 alike, so the file cannot say which it holds.
  if (code == "V1" && (expected == DType::F8E4M3 || expected == DType::F8E8M0)) return *expected;
  for (const TypeCode& entry : type_codes) {
    if (entry.code == code) return entry.dtype;
  }
  throwUnsupported(descr, code);
}

std::string descrOf(DType dtype) {
  for (const TypeCode& entry : type_codes) {
    if (entry.dtype == dtype) return (bytesOf(dtype) == 1 ? "|" : "<") + entry.code.str();
  }
  FW_BUG("NumPy has no {}", dtypeName(dtype));
}

void swapByteOrder(const Tensor& dense) {
  const int parts = categoryOf(dense.dtype()) == Category::Complex ? 2 : 1;
  const int width = bytesOf(dense.dtype()) / parts;
  auto* begin = static_cast<std::byte*>(dense.data());
  const std::byte* end = begin + byteSpanOf(dense).end;
  for (std::byte* number = begin; number != end; number += width)
    std::reverse(number, number + width);
}

template <class From, class To>
void castRun(llvm::ArrayRef<Run> runs, int64_t length) {
  for (int64_t i = 0; i < length; ++i) runs[0].at<To>(i) = castElement<To>(runs[1].at<From>(i));
}

/// Converts a narrow float to f32, or f32 to a narrow float.
Tensor convert(const Tensor& from, DType dtype, Layout layout) {
  Tensor to = Tensor::empty(dtype, from.shape(), layout);
  const bool widens = dtype == DType::F32;
  visitDType(widens ? from.dtype() : dtype, [&]<class T>(T) {
    if constexpr (is_narrow_float<T>)
      forEachRun({to, from}, widens ? castRun<T, float> : castRun<float, T>);
  });
  return to;
}

Tensor parseNpy(llvm::StringRef contents, std::optional<DType> expected) {
  const NpyHeader header = takeNpyHeader(contents);
  const DType dtype = dtypeFromDescr(header.descr, expected);
  const Layout layout = header.fortran_order ? Layout::ColumnMajor : Layout::RowMajor;
  Tensor tensor = tensorFromBytes(contents, dtype, header.shape, layout);
  if (header.descr.starts_with('>')) swapByteOrder(tensor);
  if (dtype == DType::F32 && expected && isMissingFromNumPy(*expected))
    return packed(convert(tensor, *expected, layout));
  return tensor;
}

void addNpy(FileBatch& batch, const std::filesystem::path& path, const Tensor& tensor) {
  checkSavable(path, tensor);
  const bool fortran_order = layoutOf(tensor.shape(), tensor.strides()) == Layout::ColumnMajor;
  Tensor dense = fortran_order ? unpacked(tensor) : asRowMajor(unpacked(tensor));
  if (isMissingFromNumPy(dense.dtype()))
    dense = convert(dense, DType::F32, fortran_order ? Layout::ColumnMajor : Layout::RowMajor);
  const std::string header = npyHeaderBytes({descrOf(dense.dtype()), fortran_order, dense.shape()});
  batch.addFile(path, std::array<std::string_view, 2>{header, bytesOfDense(dense)});
}

}  // namespace

Tensor loadNpy(const std::filesystem::path& path, std::optional<DType> expected) {
  return readTensorFile(path, [&](llvm::StringRef file) { return parseNpy(file, expected); });
}

void saveNpy(const std::filesystem::path& path, const Tensor& tensor) {
  FileBatch batch;
  addNpy(batch, path, tensor);
  batch.commit();
}

void saveNpyFolder(const std::filesystem::path& folder,
                   const std::vector<std::pair<std::string, Tensor>>& tensors) {
  FileBatch batch;
  batch.addFolder(folder);
  for (const auto& [name, tensor] : tensors) addNpy(batch, folder / (name + ".npy"), tensor);
  batch.commit();
}

}  // namespace fusewright
