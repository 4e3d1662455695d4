#include "plain_graph.h"

namespace nb = nanobind;

namespace fusewright::python {

PlainGraph::PlainGraph(Program program, nb::handle array_type, std::optional<int> gpu,
                       std::vector<size_t> slots, std::vector<ShapeAndStrides> layouts, bool check)
    : program_(std::move(program)),
      library_(array_type),
      place_(gpu ? Place::cuda(*gpu) : Place::cpu()),
      slots_(std::move(slots)),
      layouts_(std::move(layouts)),
      check_(check) {}

std::optional<std::vector<Argument>> PlainGraph::borrow(const nb::tuple& objects) const try {
  std::vector<Argument> arguments;
  arguments.reserve(slots_.size());
  for (const size_t slot : slots_) arguments.emplace_back(library_.borrow(objects[slot]).value());
  return arguments;
} catch (const UserError&) {
  return std::nullopt;
}

nb::object PlainGraph::call(const nb::tuple& objects) const {
  std::optional<std::vector<Argument>> arguments = borrow(objects);
  if (!arguments) return nb::none();
  std::vector<Tensor> outputs =
      program_.run(std::move(*arguments), library_, {.place = place_, .check = check_});
  nb::list results;
  for (size_t i = 0; i < layouts_.size(); ++i) {
    const auto& [shape, strides] = layouts_[i];
    Tensor& output = outputs[i];
    const bool fits = output.shape() == shape && output.strides() == strides;
    results.append(fits ? library_.exportArray(std::move(output))
                        : Buffer{std::move(output), library_}.view(shape, strides));
  }
  return results;
}

}  // namespace fusewright::python
