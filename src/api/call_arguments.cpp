#include "api/call_arguments.h"

namespace fusewright {

Place placeOfCall(const std::vector<Argument>& arguments, const RunOptions& options) {
  if (options.place) return *options.place;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor != nullptr && tensor->place().kind == Place::Kind::Cuda) return tensor->place();
  }
  return Place::cpu();
}

std::vector<Argument> withoutOwners(std::vector<Argument> arguments) {
  for (Argument& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument))
      *tensor = {tensor->data(), tensor->dtype(), tensor->shape(), tensor->strides(),
                 tensor->place()};
  }
  return arguments;
}

}  // namespace fusewright
