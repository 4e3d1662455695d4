// Finds the named sizes of a call, and with them every shape.
#include "ir/binding.h"

#include <set>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "sizes/extent_algebra.h"
#include "support/checked_math.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

std::set<std::string> namesIn(llvm::ArrayRef<Extent> extents) {
  std::set<std::string> names;
  for (const Extent& extent : extents)
    forEachSizeName(extent, [&](const std::string& name) { names.insert(name); });
  return names;
}

/// One axis of an argument: its declared extent must come to the actual one.
struct Equation {
  const Node* input;
  const std::vector<int64_t>* shape;
  size_t axis;

  const Extent& declared() const { return input->shape[axis]; }
  int64_t actual() const { return (*shape)[axis]; }
};

class SizeSolver {
 public:
  explicit SizeSolver(Sizes given) : sizes_(std::move(given)) {}

  Sizes solve(std::vector<Equation> open) && {
    // A size that stands alone is taken first, so a mismatch is blamed on the harder expression.
    llvm::erase_if(open, [&](const Equation& equation) {
      return isPlain(equation.declared()) && settle(equation);
    });
    bool made_progress = true;
    while (made_progress) {
      made_progress =
          std::erase_if(open, [&](const Equation& equation) { return settle(equation); }) > 0;
    }
    return std::move(sizes_);
  }

 private:
  /// Whether the extent is a constant or a lone named size.
  static bool isPlain(const Extent& extent) {
    return extent.constant() || namesIn(extent).contains(extent.str());
  }

  /// Checks the equation, after solving it if it has one unknown. Returns false if it needs more
  /// sizes to be known first.
  bool settle(const Equation& equation) {
    std::set<std::string> unknown = namesIn(equation.declared());
    std::erase_if(unknown, [&](const std::string& name) { return sizes_.contains(name); });
    if (unknown.size() > 1) return false;
    if (unknown.size() == 1 && !solveLinear(equation, *unknown.begin())) return false;
    if (equation.declared().evaluate(sizes_) != equation.actual()) throwMismatch(equation, "");
    return true;
  }

  bool solveLinear(const Equation& equation, const std::string& name) {
    if (!isLinearIn(equation.declared(), name)) return false;
    const auto value_at = [&](int64_t size) {
      sizes_[name] = size;
      const int64_t value = equation.declared().evaluate(sizes_);
      sizes_.erase(name);
      return value;
    };
    const int64_t minus_intercept = checkedMul(value_at(0), -1);
    const int64_t slope = checkedAdd(value_at(1), minus_intercept);
    const int64_t rise = checkedAdd(equation.actual(), minus_intercept);
    if (slope == 0 && rise == 0) return false;
    if (slope == 0 || rise % slope != 0 || rise / slope < 0)
      throwMismatch(equation, fmt::format("; no size {} gives {}", name, equation.actual()));
    sizes_[name] = rise / slope;
    sources_[name] = equation.input;
    return true;
  }

  [[noreturn]] void throwMismatch(const Equation& equation, std::string detail) const {
    for (const std::string& name : namesIn(equation.declared())) {
      if (!sizes_.contains(name)) continue;
      const auto source = sources_.find(name);
      detail += fmt::format(
          "; {} is {} {}", name, sizes_.at(name),
          source == sources_.end() ? "as given" : fmt::format("from '{}'", source->second->name));
    }
    const Node& input = *equation.input;
    throwUserError("argument '{}': expected {}, but got {}, which differs along axis {}{}",
                   input.name, symbolicTypeText(input.dtype, input.shape),
                   typeText(input.dtype, *equation.shape), equation.axis, detail);
  }

  Sizes sizes_;
  /// The input that each inferred size came from.
  std::map<std::string, const Node*> sources_;
};

bool holds(const Requirement& requirement, const Sizes& sizes) {
  const int64_t left = requirement.left.evaluate(sizes);
  const int64_t right = requirement.right.evaluate(sizes);
  switch (requirement.relation) {
    case Requirement::Relation::Equal: return left == right;
    case Requirement::Relation::AtMost: return left <= right;
    case Requirement::Relation::OneOrEqual: return left == 1 || left == right;
  }
  return false;
}

void checkRequirement(const Graph& graph, const Requirement& requirement, const Sizes& sizes) {
  std::string problem;
  try {
    if (holds(requirement, sizes)) return;
    llvm::SmallVector<std::string> values;
    for (const std::string& name : namesIn({requirement.left, requirement.right}))
      values.push_back(fmt::format("{} = {}", name, sizes.at(name)));
    problem =
        fmt::format("{}, but this call has {}", describe(requirement), llvm::join(values, ", "));
  } catch (const UserError& error) {
    problem = error.what();
  }
  throw UserError(locationPrefix(graph, requirement.location) + problem);
}

llvm::SmallVector<int64_t, 4> evaluateShape(const Graph& graph, NodeId id, const Sizes& sizes) {
  const Node& node = graph[id];
  try {
    llvm::SmallVector<int64_t, 4> shape;
    for (const Extent& extent : node.shape) shape.push_back(extent.evaluate(sizes));
    // Both throw here, where the node can be named, if they would throw later.
    numelOf(shape);
    node.extent.evaluate(sizes);
    return shape;
  } catch (const UserError& error) {
    throwUserError("{}in {}: {}", locationPrefix(graph, node.location), describe(graph, id),
                   error.what());
  }
}

}  // namespace

std::vector<std::string> sizeNames(const Graph& graph) {
  std::vector<std::string> names;
  llvm::StringSet<> seen;
  const auto collect = [&](const Extent& extent) {
    forEachSizeName(extent, [&](const std::string& name) {
      if (seen.insert(name).second) names.push_back(name);
    });
  };
  for (const Node& node : graph.nodes) {
    llvm::for_each(node.shape, collect);
    collect(node.extent);
  }
  for (const Requirement& requirement : graph.requirements) {
    collect(requirement.left);
    collect(requirement.right);
  }
  return names;
}

void checkGivenSizes(const Graph& graph, const Sizes& sizes) {
  if (sizes.empty()) return;
  // A decoder comes here for each token, and its inputs are far fewer than its nodes.
  std::set<std::string> of_inputs;
  for (const Input& input : graph.inputs) of_inputs.merge(namesIn(graph[input.node].shape));
  const auto is_fine = [&](const auto& size) {
    return of_inputs.contains(size.first) && size.second >= 0;
  };
  if (llvm::all_of(sizes, is_fine)) return;
  std::vector<std::string> names = sizeNames(graph);
  llvm::append_range(names, graph.unused_sizes);
  for (const auto& [name, value] : sizes) {
    if (!llvm::is_contained(names, name))
      throwUserError(
          "{} has no size '{}'; {}", graph.name, name,
          names.empty() ? "it has no named sizes" : "its sizes are " + llvm::join(names, ", "));
    if (value < 0) throwUserError("the size '{}' is {}; make it 0 or more", name, value);
  }
}

Sizes inferSizes(const Graph& graph, llvm::ArrayRef<const std::vector<int64_t>*> shapes,
                 Sizes sizes) {
  FW_INVARIANT(shapes.size() == graph.inputs.size(), "{} shapes for {} inputs", shapes.size(),
               graph.inputs.size());
  checkGivenSizes(graph, sizes);
  std::vector<Equation> equations;
  for (const auto [input, shape] : llvm::zip(graph.inputs, shapes)) {
    if (!shape) continue;
    const Node& node = graph[input.node];
    if (shape->size() != node.shape.size())
      throwUserError("argument '{}': expected {}, but got a tensor of rank {}", node.name,
                     symbolicTypeText(node.dtype, node.shape), shape->size());
    for (size_t axis = 0; axis < shape->size(); ++axis) equations.push_back({&node, shape, axis});
  }
  return SizeSolver(std::move(sizes)).solve(std::move(equations));
}

Binding bindArguments(const Graph& graph, llvm::ArrayRef<Argument> arguments, const Sizes& sizes) {
  llvm::SmallVector<const std::vector<int64_t>*> shapes;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    shapes.push_back(tensor ? &tensor->shape() : nullptr);
  }
  const Sizes all = inferSizes(graph, shapes, sizes);
  try {
    return bindSizes(graph, all);
  } catch (const UserError&) {
    for (const std::string& name : sizeNames(graph)) {
      if (!all.contains(name))
        throwUserError("the arguments of {} do not determine the size '{}'; give it a value",
                       graph.name, name);
    }
    throw;
  }
}

Binding bindSizes(const Graph& graph, Sizes sizes) {
  Binding binding{.sizes = std::move(sizes)};
  for (const Requirement& requirement : graph.requirements)
    checkRequirement(graph, requirement, binding.sizes);
  binding.shapes.reserve(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    binding.shapes.push_back(evaluateShape(graph, id, binding.sizes));
  return binding;
}

}  // namespace fusewright
