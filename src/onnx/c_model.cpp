#include "fusewright/c_model.h"

#include "api/c_support.h"
#include "fusewright/model.h"

namespace fusewright {
namespace {

ModelOptions modelOptionsOf(const FusewrightModelOptions* given) {
  const FusewrightModelOptions known = knownFields(given, "FusewrightModelOptions");
  ModelOptions options{.in_place_cache = known.in_place_cache != 0};
  for (const char* name : spanOf(known.outputs, known.output_count, "outputs"))
    options.outputs.emplace_back(notNull(name, "outputs[]"));
  for (const FusewrightStatedSize& size : spanOf(known.sizes, known.size_count, "sizes"))
    options.sizes[notNull(size.name, "sizes[].name")] =
        notNull(size.definition, "sizes[].definition");
  return options;
}

/// A model takes no host scalars.
std::vector<Tensor> tensorsIn(const std::vector<Argument>& arguments) {
  std::vector<Tensor> tensors;
  for (const Argument& argument : arguments) tensors.push_back(std::get<Tensor>(argument));
  return tensors;
}

Callable callableOf(const Model& model) {
  return {.name = "the model",
          .inputs = model.inputs(),
          .outputs = model.outputs(),
          .takes_number = std::vector<bool>(model.inputs().size(), false),
          .run =
              [model](const std::vector<Argument>& arguments, const RunOptions& options) {
                return model.run(tensorsIn(arguments), options);
              },
          .prepare =
              [model](const std::vector<Argument>& arguments, const RunOptions& options) {
                return model.prepare(tensorsIn(arguments), options);
              }};
}

}  // namespace
}  // namespace fusewright

FusewrightStatus fusewrightLoadModel(const char* path, const FusewrightModelOptions* options,
                                     FusewrightExecutable** executable) {
  using namespace fusewright;
  return loadForC(executable, [&] {
    return callableOf(Model::load(notNull(path, "path"), modelOptionsOf(options)));
  });
}

FusewrightStatus fusewrightLoadModelFromBytes(const void* contents, size_t bytes,
                                              const FusewrightModelOptions* options,
                                              FusewrightExecutable** executable) {
  using namespace fusewright;
  return loadForC(executable, [&] {
    const std::span file = spanOf(static_cast<const std::byte*>(contents), bytes, "contents");
    return callableOf(Model::fromBytes(file, modelOptionsOf(options)));
  });
}
