#include "fusewright/model.h"

#include <algorithm>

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
  const auto on_gpu =
      std::ranges::find(inputs, Place::Kind::Cuda, [](const Tensor& x) { return x.place().kind; });
  const Place place =
      options.place.value_or(on_gpu != inputs.end() ? on_gpu->place() : Place::cpu());
  LoadedModel::Bound bound = loaded_->bind({inputs.begin(), inputs.end()}, place, options.stream);
  return bound.executable.run(std::move(bound.arguments), options);
}

void Model::synchronize(Place place, void* stream) const {
  loaded_->synchronize(place, stream);
}

}  // namespace fusewright
