#include "plain_graph.h"

#include "torch_tensors.h"

namespace nb = nanobind;

namespace fusewright::python {

PlainGraph::PlainGraph(Program program, std::optional<int> gpu, std::vector<size_t> slots,
                       std::vector<ShapeAndStrides> layouts, bool check)
    : program_(std::move(program)),
      place_(gpu ? Place::cuda(*gpu) : Place::cpu()),
      slots_(std::move(slots)),
      layouts_(std::move(layouts)),
      check_(check) {}

std::optional<std::vector<Argument>> PlainGraph::borrow(const nb::tuple& objects) const try {
  std::vector<Argument> arguments;
  arguments.reserve(slots_.size());
  for (const size_t slot : slots_) {
    std::optional<Tensor> tensor = borrowTorchTensor(objects[slot]);
    if (!tensor) return std::nullopt;
    arguments.emplace_back(std::move(*tensor));
  }
  return arguments;
} catch (const UserError&) {
  return std::nullopt;
}

nb::object PlainGraph::call(const nb::tuple& objects) const {
  std::optional<std::vector<Argument>> arguments = borrow(objects);
  if (!arguments) return nb::none();
  std::vector<Tensor> outputs =
      program_.runForTorch(std::move(*arguments), {.place = place_, .check = check_});
  nb::list results;
  for (size_t i = 0; i < layouts_.size(); ++i) {
    const auto& [shape, strides] = layouts_[i];
    Tensor& output = outputs[i];
    const bool fits = output.shape() == shape && output.strides() == strides;
    results.append(fits ? exportTorchTensor(output, Export::Result)
                        : Buffer{std::move(output)}.view(shape, strides));
  }
  return results;
}

}  // namespace fusewright::python
