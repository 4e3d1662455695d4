#include "fusewright/model.h"

#include "onnx/loaded_model.h"

namespace fusewright {
namespace {

std::vector<std::string> namesOf(const std::vector<TensorInfo>& infos) {
  std::vector<std::string> names;
  for (const TensorInfo& info : infos) names.push_back(info.name);
  return names;
}

}  // namespace

Model Model::load(const std::filesystem::path& path, const ModelOptions& options) {
  return Model(std::make_shared<LoadedModel>(path, options));
}

Model Model::fromBytes(std::span<const std::byte> contents, const ModelOptions& options) {
  return Model(std::make_shared<LoadedModel>(contents, options));
}

const std::vector<TensorInfo>& Model::inputs() const {
  return loaded_->inputs();
}

const std::vector<TensorInfo>& Model::outputs() const {
  return loaded_->outputs();
}

std::vector<std::string> Model::inputNames() const {
  return namesOf(inputs());
}

std::vector<std::string> Model::outputNames() const {
  return namesOf(outputs());
}

std::vector<Tensor> Model::run(const std::vector<Tensor>& inputs, const RunOptions& options) const {
  RunOptions last_options = options;
  onnx::StageCall call = loaded_->lastCall({inputs.begin(), inputs.end()}, last_options);
  last_options.sizes = std::move(call.sizes);
  return call.executable.run(std::move(call.arguments), last_options);
}

std::shared_future<void> Model::prepare(const std::vector<Tensor>& inputs,
                                        const RunOptions& options) const {
  std::optional<onnx::StageCall> call = loaded_->firstCall({inputs.begin(), inputs.end()});
  if (!call) {
    std::promise<void> done;
    done.set_value();
    return done.get_future();
  }
  RunOptions sized = options;
  sized.sizes = std::move(call->sizes);
  return call->executable.prepare(call->arguments, sized);
}

void Model::synchronize(Place place, void* stream) const {
  loaded_->synchronize(place, stream);
}

}  // namespace fusewright
