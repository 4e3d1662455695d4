// The .safetensors format: the length of a JSON header in 8 bytes, the header, then the data.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "fusewright/tensor_file.h"
#include "llvm/Support/Endian.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/file_batch.h"
#include "support/json.h"
#include "support/packing.h"
#include "support/shape.h"
#include "support/tensor_bytes.h"

namespace fusewright {
namespace {

namespace json = llvm::json;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Room for some 200,000 tensors.
constexpr uint64_t max_json_bytes = 32 << 20;
/// The format needs 3 levels.
constexpr int max_nesting = 32;
constexpr size_t length_field_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

constexpr std::array<std::pair<DType, std::string_view>, 17> type_names = {{
    {DType::Bool, "BOOL"},
    {DType::I8, "I8"},
    {DType::U8, "U8"},
    {DType::I16, "I16"},
    {DType::I32, "I32"},
    {DType::I64, "I64"},
    {DType::F16, "F16"},
    {DType::BF16, "BF16"},
    {DType::F32, "F32"},
    {DType::F64, "F64"},
    {DType::C64, "C64"},
    {DType::F8E4M3, "F8_E4M3"},
    {DType::F8E5M2, "F8_E5M2"},
    {DType::F8E8M0, "F8_E8M0"},
    {DType::F4E2M1, "F4"},
    {DType::F6E2M3, "F6_E2M3"},
    {DType::F6E3M2, "F6_E3M2"},
}};

struct Entry {
  /// The dtype's name in the file. It is left as text, so that one unsupported tensor does not make
  /// the others unreadable.
  std::string dtype;
  std::vector<int64_t> shape;
  llvm::StringRef bytes;
};
using Entries = std::map<std::string, Entry>;

json::Object takeHeader(llvm::StringRef& contents) {
  if (contents.starts_with(npy_magic))
    throwUserError("this is an .npy file, which holds one tensor and no keys");
  const uint64_t length = llvm::support::endian::read64le(
      takeBytes(contents, length_field_bytes, "the header's length").data());
  if (length > max_json_bytes) {
    throwUserError(
        "this is no .safetensors file, or its header of {} bytes is over the limit of {} MiB",
        length, max_json_bytes >> 20);
  }
  const llvm::StringRef text = takeBytes(contents, length, "the header");
  json::Value header = parseJson(text, "the header", max_nesting);
  if (header.getAsObject() == nullptr) throwUserError("the header is no JSON object");
  return std::move(*header.getAsObject());
}

Entry parseEntry(llvm::StringRef key, const json::Value& value, llvm::StringRef data) {
  const std::string what = fmt::format("the tensor '{}'", excerpt(key));
  Entry entry;
  std::vector<int64_t> offsets;
  json::Path::Root root("its entry");
  json::ObjectMapper fields(value, root);
  if (!fields || !fields.map("dtype", entry.dtype) || !fields.map("shape", entry.shape) ||
      !fields.map("data_offsets", offsets))
    throwUserError("{} is malformed: {}", what, toString(root.getError()));
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[0] > offsets[1])
    throwUserError("the data_offsets of {} are no range: {}", what, excerpt(listText(offsets)));
  entry.bytes = takeBytes(data, offsets[1], "the data up to the end of " + what).substr(offsets[0]);
  return entry;
}

/// Checks every entry, so that a truncated file is refused whichever tensor is asked for.
Entries parseEntries(llvm::StringRef contents) {
  const json::Object header = takeHeader(contents);
  Entries entries;
  for (const auto& [key, value] : header) {
    if (key.str() != metadata_key) entries.emplace(key.str(), parseEntry(key, value, contents));
  }
  return entries;
}

/// The keys that most resemble `key`, for an error. Those that contain it come first, since
/// checkpoints often add a prefix such as "bert.".
std::string nearestKeys(const Entries& entries, llvm::StringRef key) {
  constexpr size_t shown = 5;
  constexpr size_t compared_characters = 128;  // An edit distance takes quadratic time.
  std::vector<std::pair<unsigned, llvm::StringRef>> ranked;
  for (const auto& entry : entries) {
    const llvm::StringRef other = entry.first;
    const unsigned distance =
        other.take_back(compared_characters).edit_distance(key.take_back(compared_characters));
    ranked.emplace_back(other.contains(key) ? 0 : distance, other);
  }
  std::sort(ranked.begin(), ranked.end());
  std::string text;
  for (size_t i = 0; i < std::min(shown, ranked.size()); ++i)
    text += fmt::format("{}'{}'", i == 0 ? "" : ", ", excerpt(ranked[i].second));
  return text;
}

DType dtypeOfEntry(const std::string& key, const Entry& entry) {
  for (const auto& [dtype, name] : type_names) {
    if (name == entry.dtype) return dtype;
  }
  throwUserError("the tensor '{}' has the dtype {}, which is not supported; save it as {}", key,
                 excerpt(entry.dtype), entry.dtype.starts_with('U') ? "I32 or I64" : "F32");
}

Tensor loadEntry(const Entries& entries, const std::string& key) {
  if (entries.empty()) throwUserError("there is no tensor '{}', nor any other", key);
  const auto found = entries.find(key);
  if (found == entries.end()) {
    throwUserError("there is no tensor '{}'; of its {} keys, the nearest are {}", key,
                   entries.size(), nearestKeys(entries, key));
  }
  const Entry& entry = found->second;
  const DType dtype = dtypeOfEntry(key, entry);
  const size_t bytes = packedBytes(dtype, numelOf(entry.shape));
  if (bytes != entry.bytes.size()) {
    throwUserError("the tensor '{}' is {} and needs {} bytes, but its data_offsets give it {}", key,
                   typeText(dtype, entry.shape), bytes, entry.bytes.size());
  }
  return tensorFromBytes(entry.bytes, dtype, entry.shape, Layout::RowMajor);
}

std::string typeNameOf(const std::filesystem::path& path, const std::string& key, DType dtype) {
  for (const auto& [candidate, name] : type_names) {
    if (candidate == dtype) return std::string(name);
  }
  throwUserError("cannot write {}: '{}' is {}, which .safetensors lacks; save it as .npy",
                 path.string(), key, dtypeName(dtype));
}

void checkKeys(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::set<std::string_view> taken = {metadata_key};
  for (const auto& [key, tensor] : tensors) {
    if (!json::isUTF8(key)) throwUserError("cannot write {}: a key is not UTF-8", path.string());
    if (!taken.insert(key).second)
      throwUserError("cannot write {}: the key '{}' is taken; choose another", path.string(), key);
  }
}

/// All that comes before the data, padded so that the data is aligned to 8 bytes.
std::string headerBytes(const std::filesystem::path& path, const NamedTensors& tensors) {
  json::Object header;
  int64_t offset = 0;
  for (const auto& [key, tensor] : tensors) {
    const int64_t end = offset + packedBytes(tensor.dtype(), tensor.numel());
    header[key] = json::Object{{"dtype", typeNameOf(path, key, tensor.dtype())},
                               {"shape", tensor.shape()},
                               {"data_offsets", json::Array{offset, end}}};
    offset = end;
  }
  std::string bytes(length_field_bytes, '\0');
  llvm::raw_string_ostream(bytes) << json::Value(std::move(header));
  bytes.resize(llvm::alignTo(bytes.size(), 8), ' ');
  llvm::support::endian::write64le(bytes.data(), bytes.size() - length_field_bytes);
  return bytes;
}

}  // namespace

Tensor loadSafetensor(const std::filesystem::path& path, const std::string& key) {
  return readTensorFile(path,
                        [&](llvm::StringRef file) { return loadEntry(parseEntries(file), key); });
}

std::vector<std::string> safetensorKeys(const std::filesystem::path& path) {
  return readTensorFile(path, [](llvm::StringRef file) {
    std::vector<std::string> keys;
    for (const auto& entry : parseEntries(file)) keys.push_back(entry.first);
    return keys;
  });
}

void saveSafetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  checkKeys(path, tensors);
  // The format allows no gaps, so only putting the widest dtypes first aligns every tensor.
  NamedTensors ordered = tensors;
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
    return bytesOf(a.second.dtype()) > bytesOf(b.second.dtype());
  });
  const std::string header = headerBytes(path, ordered);
  std::vector<std::string_view> chunks = {header};
  for (auto& [key, tensor] : ordered) {
    checkSavable(path, tensor);
    tensor = packed(asRowMajor(unpacked(tensor)));
    chunks.push_back(bytesOfDense(tensor));
  }
  FileBatch batch;
  batch.addFile(path, chunks);
  batch.commit();
}

}  // namespace fusewright
