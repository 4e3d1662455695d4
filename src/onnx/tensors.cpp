#include "onnx/tensors.h"

#include <onnx/onnx_pb.h>

#include <array>
#include <charconv>
#include <cstring>
#include <fstream>
#include <map>

#include "onnx/unsigned_ops.h"
#include "support/error.h"
#include "support/read_log.h"

namespace fusewright::onnx {
namespace {

namespace fs = std::filesystem;
using ::onnx::TensorProto;

struct Type {
  std::string_view name;
  std::optional<DType> dtype;
  int bytes = 0;
  /// For an integer type that is held in another dtype: its width, and whether it has a
  /// sign.
  int narrow_bits = 0;
  bool is_signed = false;
};

/// The element types, indexed by TensorProto.DataType, whose later values the installed classes may
/// not name.
constexpr auto types = std::to_array<Type>({
    {"undefined"},
    {"float", DType::F32, 4},
    {"uint8", DType::U8, 1},
    {"int8", DType::I8, 1},
    {"uint16", DType::I32, 4, 16},
    {"int16", DType::I16, 2},
    {"int32", DType::I32, 4},
    {"int64", DType::I64, 8},
    {"string"},
    {"bool", DType::Bool, 1},
    {"float16", DType::F16, 2},
    {"double", DType::F64, 8},
    {"uint32", DType::I64, 8, 32},
    {"uint64", DType::I64, 8, 64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16, 2},
    {"float8e4m3fn", DType::F8E4M3, 1},
    {"float8e4m3fnuz"},
    {"float8e5m2", DType::F8E5M2, 1},
    {"float8e5m2fnuz"},
    {"uint4", DType::U8, 1, 4},
    {"int4", DType::I8, 1, 4, true},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", DType::U8, 1, 2},
    {"int2", DType::I8, 1, 2, true},
});

bool isInside(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// The path of a data file, which must lie in the model's folder. A download cache keeps links to
/// the model and its data, so the real model's folder counts too.
fs::path externalFile(const std::string& location, const fs::path& model) {
  if (model.empty())
    throwUserError("its data is in the file '{}', so load the model from its own file", location);
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / location, error);
  if (error || !fs::is_regular_file(file))
    throwUserError("its data file '{}' is missing", location);
  if (!isInside(file, fs::canonical(folder)) && !isInside(file, fs::canonical(model).parent_path()))
    throwUserError("its data file '{}' is outside the model's folder", location);
  return file;
}

int64_t countIn(const std::string& text) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0)
    throwUserError("'{}' is no offset or length", text);
  return count;
}

void checkLength(int64_t found, int64_t wanted) {
  if (found != wanted)
    throwUserError("it has {} bytes of data, and its shape needs {}", found, wanted);
}

Tensor readExternal(const TensorProto& stored, const Tensor& like, int64_t bytes,
                    const fs::path& model) {
  std::map<std::string, std::string> keys{{"offset", "0"}};
  for (const auto& entry : stored.external_data()) keys[entry.key()] = entry.value();
  const fs::path path = externalFile(keys["location"], model);
  const int64_t offset = countIn(keys["offset"]);
  if (keys.contains("length")) checkLength(countIn(keys["length"]), bytes);
  checkLength(std::clamp<int64_t>(static_cast<int64_t>(fs::file_size(path)) - offset, 0, bytes),
              bytes);
  Tensor tensor = Tensor::empty(like.dtype(), like.shape());
  ReadLog::note(path);
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(static_cast<char*>(tensor.data()), bytes))
    throwUserError("its data file '{}' cannot be read", keys["location"]);
  return tensor;
}

/// A narrow element has its bits in the low bytes of a field.
std::string bytesOfFields(const auto& fields, int element_bytes) {
  std::string bytes;
  for (const auto& field : fields)
    bytes.append(reinterpret_cast<const char*>(&field), element_bytes);
  return bytes;
}

std::string typedData(const TensorProto& stored, DType dtype) {
  if (stored.data_type() == TensorProto::UINT32 || stored.data_type() == TensorProto::UINT64)
    return bytesOfFields(stored.uint64_data(), elementBytes(dtype));
  if (dtype == DType::F32) return bytesOfFields(stored.float_data(), 4);
  if (dtype == DType::F64) return bytesOfFields(stored.double_data(), 8);
  if (dtype == DType::I64) return bytesOfFields(stored.int64_data(), 8);
  return bytesOfFields(stored.int32_data(), elementBytes(dtype));
}

Tensor readElements(const TensorProto& stored, DType dtype, const std::vector<int64_t>& shape,
                    const fs::path& model) {
  // The data is measured first, so that a damaged shape asks for no memory.
  const Tensor like(nullptr, dtype, shape, stridesOf(Layout::RowMajor, shape));
  const int64_t bytes = like.numel() * elementBytes(dtype);
  if (stored.data_location() == TensorProto::EXTERNAL)
    return readExternal(stored, like, bytes, model);
  const std::string typed = stored.has_raw_data() ? "" : typedData(stored, dtype);
  const std::string& data = stored.has_raw_data() ? stored.raw_data() : typed;
  checkLength(std::ssize(data), bytes);
  Tensor tensor = Tensor::empty(dtype, shape);
  data.copy(static_cast<char*>(tensor.data()), bytes);
  return tensor;
}

/// Reads integers of 2 or 4 bits, which are packed with the first in a byte's lowest bits, into a
/// byte each.
Tensor readPacked(const TensorProto& stored, const std::vector<int64_t>& shape,
                  const fs::path& model) {
  const Type& type = types[stored.data_type()];
  const int bits = type.narrow_bits;
  const int64_t count =
      Tensor(nullptr, DType::U8, shape, stridesOf(Layout::RowMajor, shape)).numel();
  const Tensor packed = readElements(stored, DType::U8, {(count * bits + 7) / 8}, model);
  const auto* bytes = static_cast<const uint8_t*>(packed.data());
  Tensor tensor = Tensor::empty(*type.dtype, shape);
  const int sign_bit = type.is_signed ? 1 << (bits - 1) : 0;
  for (int64_t position = 0; position < count; ++position) {
    const int field = bytes[position * bits / 8] >> (position * bits % 8) & ((1 << bits) - 1);
    static_cast<int8_t*>(tensor.data())[position] =
        static_cast<int8_t>((field ^ sign_bit) - sign_bit);
  }
  return tensor;
}

/// Reads unsigned integers into the dtype of twice their width.
template <class Unsigned, class Holder>
Tensor readUnsigned(const TensorProto& stored, const std::vector<int64_t>& shape,
                    const fs::path& model) {
  const Tensor bits =
      readElements(stored, dtypeFor(signedTwinOf(stored.data_type())), shape, model);
  Tensor tensor = Tensor::empty(*types[stored.data_type()].dtype, shape);
  std::copy_n(static_cast<const Unsigned*>(bits.data()), bits.numel(),
              static_cast<Holder*>(tensor.data()));
  return tensor;
}

}  // namespace

std::optional<DType> findDType(int64_t type) {
  const bool is_known = type >= 0 && type < std::ssize(types);
  return is_known && !findNarrowType(type) ? types[type].dtype : std::nullopt;
}

std::optional<NarrowType> findNarrowType(int64_t type) {
  if (type < 0 || type >= std::ssize(types) || types[type].narrow_bits == 0) return std::nullopt;
  if (type == TensorProto::UINT64) return NarrowType{DType::I64, 0, -1};
  const int64_t count = int64_t{1} << types[type].narrow_bits;
  const int64_t least = types[type].is_signed ? -count / 2 : 0;
  return NarrowType{*types[type].dtype, least, least + count - 1};
}

DType dtypeFor(int64_t type) {
  if (const std::optional<DType> dtype = findDType(type)) return *dtype;
  throwUserError("the type {} is not supported", nameOfType(type));
}

std::string nameOfType(int64_t type) {
  return type >= 0 && type < std::ssize(types) ? std::string(types[type].name)
                                               : std::to_string(type);
}

int elementBytes(DType dtype) {
  return std::ranges::find(types, dtype, &Type::dtype)->bytes;
}

bool isInteger(DType dtype) {
  return dtype >= DType::I8 && dtype <= DType::I64;
}

std::span<const char> bytesOf(const Tensor& dense) {
  const auto count = static_cast<size_t>(dense.numel() * elementBytes(dense.dtype()));
  return {static_cast<const char*>(dense.data()), count};
}

Tensor tensorFrom(const TensorProto& stored, const fs::path& model) {
  const std::vector<int64_t> shape(stored.dims().begin(), stored.dims().end());
  switch (stored.data_type()) {
    case TensorProto::UINT16: return readUnsigned<uint16_t, int32_t>(stored, shape, model);
    case TensorProto::UINT32: return readUnsigned<uint32_t, int64_t>(stored, shape, model);
    case TensorProto::UINT64: return readElements(stored, DType::I64, shape, model);
    default: break;
  }
  if (findNarrowType(stored.data_type())) return readPacked(stored, shape, model);
  return readElements(stored, dtypeFor(stored.data_type()), shape, model);
}

}  // namespace fusewright::onnx
