#include "fusewright/model.h"

#include "onnx/loaded_model.h"

namespace fusewright {

Model Model::load(const std::filesystem::path& path) {
  return Model(std::make_shared<LoadedModel>(path));
}

std::vector<std::string> Model::inputNames() const {
  return loaded_->inputNames();
}

std::vector<std::string> Model::outputNames() const {
  return loaded_->outputNames();
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs, const RunOptions& options) const {
  std::vector<Argument> arguments(inputs.begin(), inputs.end());
  const Executable executable = loaded_->executableFor(arguments, options.stream);
  return executable.run(std::move(arguments), options);
}

void Model::synchronize(Place place, void* stream) const {
  loaded_->synchronize(place, stream);
}

}  // namespace fusewright
