// Runs ONNX models. It is in the library fusewright::onnx.
#pragma once

#include "fusewright/executable.h"

namespace fusewright {

class LoadedModel;

/// It may be called from many threads, and its copies share their weights and caches.
class FUSEWRIGHT_API Model {
 public:
  /// Throws one UserError that lists all the ops that are not supported.
  static Model load(const std::filesystem::path& path);

  /// Without the inputs that have initializers, which are constants.
  std::vector<std::string> inputNames() const;
  std::vector<std::string> outputNames() const;

  /// As Executable::run. The first call on a GPU copies the weights there.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const RunOptions& options = {}) const;

  /// As Executable::synchronize.
  void synchronize(Place place, void* stream = nullptr) const;

 private:
  explicit Model(std::shared_ptr<LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<LoadedModel> loaded_;
};

}  // namespace fusewright
