#include "support/tensor_bytes.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "support/dtype.h"
#include "support/error.h"
#include "support/read_log.h"
#include "support/shape.h"

namespace fusewright {
namespace {

static_assert(std::endian::native == std::endian::little);

void refuseOtherKindsOfFile(llvm::StringRef contents) {
  if (contents.empty()) throwUserError("the file is empty");
  if (contents.starts_with("version https://git-lfs"))
    throwUserError("this is a Git LFS pointer; fetch the data with `git lfs pull`");
  if (contents.starts_with("PK\x03\x04")) {
    throwUserError(
        "this is a zip archive; unzip an .npz to get its .npy files, or convert a PyTorch "
        "checkpoint with safetensors.torch.save_file");
  }
}

}  // namespace

std::unique_ptr<llvm::MemoryBuffer> mapTensorFile(const std::filesystem::path& path) {
  ReadLog::note(path);
  std::error_code reported_by_open;
  if (std::filesystem::is_character_file(path, reported_by_open))
    throwUserError("it is a device; give a file or a pipe");
  auto buffer = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer) throw UserError(buffer.getError().message());
  refuseOtherKindsOfFile((*buffer)->getBuffer());
  return std::move(*buffer);
}

llvm::StringRef takeBytes(llvm::StringRef& rest, uint64_t count, std::string_view what) {
  if (count > rest.size()) {
    throwUserError(
        "the file is truncated: {} needs {} bytes, but {} are left; save or download it again",
        what, count, rest.size());
  }
  const llvm::StringRef taken = rest.take_front(count);
  rest = rest.drop_front(count);
  return taken;
}

Tensor tensorFromBytes(llvm::StringRef bytes, DType dtype, const std::vector<int64_t>& shape,
                       Layout layout) {
  const llvm::StringRef elements =
      takeBytes(bytes, packedBytes(dtype, numelOf(shape)), "the data of " + typeText(dtype, shape));
  Tensor tensor = Tensor::empty(dtype, shape, layout);
  std::memcpy(tensor.data(), elements.data(), elements.size());
  if (dtype == DType::Bool) {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), elements.size()))
      byte = byte != 0 ? 1 : 0;
  }
  return tensor;
}

std::string_view bytesOfDense(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(byteSpanOf(tensor).end)};
}

void checkSavable(const std::filesystem::path& path, const Tensor& tensor) {
  if (tensor.place().kind == Place::Kind::Cpu) return;
  throwUserError("cannot write {}: a tensor {} is on a GPU; copy it to the CPU first",
                 path.string(), typeText(tensor.dtype(), tensor.shape()));
}

std::string excerpt(llvm::StringRef text) {
  constexpr size_t longest = 120;
  std::string shown = text.take_front(longest).str();
  const auto is_control = [](unsigned char character) { return character < ' '; };
  std::replace_if(shown.begin(), shown.end(), is_control, '?');
  return text.size() > longest ? shown + "..." : shown;
}

}  // namespace fusewright
