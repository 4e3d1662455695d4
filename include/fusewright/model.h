// Runs ONNX models. It is in the library fusewright::onnx.
#pragma once

#include <map>

#include "fusewright/executable.h"
#include "fusewright/tensor_info.h"

namespace fusewright {

class LoadedModel;

struct ModelOptions {
  /// The outputs that a call returns, in order. Nothing is computed for the others. If it is empty,
  /// a call returns all.
  std::vector<std::string> outputs = {};
  /// States named sizes of the inputs in terms of others, as in {"total", "past + length"}.
  std::map<std::string, std::string> sizes = {};
  /// A decoder's inputs for past keys and values become buffers with room for `capacity` tokens. A
  /// call writes its new tokens into those, and returns them as its outputs for the present ones.
  bool in_place_cache = false;
};

/// It may be called from many threads, and its copies share their weights and caches.
class FUSEWRIGHT_API Model {
 public:
  /// Throws one UserError that lists all the ops that are not supported.
  static Model load(const std::filesystem::path& path, const ModelOptions& options = {});
  /// The same for the contents of a file, which are not needed afterwards. The model cannot have
  /// external data.
  static Model fromBytes(std::span<const std::byte> contents, const ModelOptions& options = {});

  /// Without the inputs that have initializers, which are constants.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  std::vector<std::string> inputNames() const;
  std::vector<std::string> outputNames() const;

  /// As Executable::run. The first call on a GPU copies the weights there.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const RunOptions& options = {}) const;

  /// As Executable::prepare. Of a model that runs as several fusions, it compiles only the first,
  /// since the data decides what the others are.
  std::shared_future<void> prepare(const std::vector<Tensor>& inputs,
                                   const RunOptions& options = {}) const;

  /// As Executable::synchronize.
  void synchronize(Place place, void* stream = nullptr) const;

 private:
  explicit Model(std::shared_ptr<LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<LoadedModel> loaded_;
};

}  // namespace fusewright
