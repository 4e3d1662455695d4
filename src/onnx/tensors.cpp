#include "onnx/tensors.h"

#include <onnx/onnx_pb.h>

#include <array>
#include <charconv>
#include <cstring>
#include <fstream>
#include <map>

#include "support/error.h"
#include "support/read_log.h"

namespace fusewright::onnx {
namespace {

namespace fs = std::filesystem;
using Stored = ::onnx::TensorProto;

struct Type {
  std::string_view name;
  std::optional<DType> dtype;
  int bytes = 0;
};

/// The element types, indexed by TensorProto.DataType, whose later values the installed classes may
/// not name.
constexpr auto types = std::to_array<Type>({
    {"undefined"},
    {"float", DType::F32, 4},
    {"uint8", DType::U8, 1},
    {"int8", DType::I8, 1},
    {"uint16"},
    {"int16", DType::I16, 2},
    {"int32", DType::I32, 4},
    {"int64", DType::I64, 8},
    {"string"},
    {"bool", DType::Bool, 1},
    {"float16", DType::F16, 2},
    {"double", DType::F64, 8},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16, 2},
    {"float8e4m3fn", DType::F8E4M3, 1},
    {"float8e4m3fnuz"},
    {"float8e5m2", DType::F8E5M2, 1},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
});

bool isInside(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// The path of a data file, which must lie in the model's folder. A download cache keeps links to
/// the model and its data, so the real model's folder counts too.
fs::path externalFile(const std::string& location, const fs::path& model) {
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

Tensor readExternal(const Stored& stored, const Tensor& like, int64_t bytes,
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

std::string typedData(const Stored& stored, DType dtype) {
  if (dtype == DType::F32) return bytesOfFields(stored.float_data(), 4);
  if (dtype == DType::F64) return bytesOfFields(stored.double_data(), 8);
  if (dtype == DType::I64) return bytesOfFields(stored.int64_data(), 8);
  return bytesOfFields(stored.int32_data(), elementBytes(dtype));
}

}  // namespace

std::optional<DType> findDType(int64_t type) {
  return type >= 0 && type < std::ssize(types) ? types[type].dtype : std::nullopt;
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

Tensor tensorFrom(const Stored& stored, const fs::path& model) {
  const DType dtype = dtypeFor(stored.data_type());
  const std::vector<int64_t> shape(stored.dims().begin(), stored.dims().end());
  // The data is measured first, so that a damaged shape asks for no memory.
  const Tensor like(nullptr, dtype, shape, stridesOf(Layout::RowMajor, shape));
  const int64_t bytes = like.numel() * elementBytes(dtype);
  if (stored.data_location() == Stored::EXTERNAL) return readExternal(stored, like, bytes, model);
  const std::string typed = stored.has_raw_data() ? "" : typedData(stored, dtype);
  const std::string& data = stored.has_raw_data() ? stored.raw_data() : typed;
  checkLength(std::ssize(data), bytes);
  Tensor tensor = Tensor::empty(dtype, shape);
  data.copy(static_cast<char*>(tensor.data()), bytes);
  return tensor;
}

}  // namespace fusewright::onnx
