// Turns a command line's inputs and sizes into the arguments of a call.
#include "fusewright/tensor_file.h"
#include "ir/binding.h"
#include "ir/contraction.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringExtras.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/packing.h"
#include "support/shape.h"
#include "tooling/random_tensor.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

/// What a request gives for each input.
using Given = std::vector<std::optional<Argument>>;

// Small enough for every integer dtype, and for sums and products to stay interesting.
constexpr int64_t default_integer_limit = 100;

std::optional<Scalar> parseNumber(llvm::StringRef text) {
  if (text == "true" || text == "false") return text == "true";
  if (int64_t integer = 0; !text.getAsInteger(10, integer)) return integer;
  double real = 0;
  if (text.empty()) return std::nullopt;
  if (llvm::to_float(text, real)) return real;
  if (!text.consume_back("j") || text.empty()) return std::nullopt;
  // The imaginary part is the longest tail that is a number.
  for (size_t split = 0; split < text.size(); ++split) {
    double imag = 0;
    const bool has_real = split == 0 || (llvm::is_contained("+-", text[split]) &&
                                         llvm::to_float(text.take_front(split), real));
    if (has_real && llvm::to_float(text.drop_front(split), imag))
      return std::complex<double>(real, imag);
  }
  return std::nullopt;
}

Tensor loadTensor(const Node& input, llvm::StringRef text) {
  constexpr llvm::StringRef suffix = ".safetensors";
  if (const size_t end = text.rfind_insensitive(".safetensors:"); end != llvm::StringRef::npos)
    return loadSafetensor(text.take_front(end + suffix.size()).str(),
                          text.drop_front(end + suffix.size() + 1).str());
  if (!text.ends_with_insensitive(suffix)) return loadNpy(text.str(), input.dtype);
  const std::vector<std::string> keys = safetensorKeys(text.str());
  return loadSafetensor(text.str(), keys.size() == 1 ? keys[0] : input.name);
}

Argument readInput(const Node& input, const std::string& text) {
  if (const std::optional<Scalar> number = parseNumber(text)) {
    const bool is_exact = categoryOf(input.dtype) >= Category::Float ||
                          sameBits(castScalar(*number, DType::C128),
                                   castScalar(castScalar(*number, input.dtype), DType::C128));
    if (!is_exact)
      throwUserError("argument '{}' is {}, which cannot hold {}", input.name,
                     dtypeName(input.dtype), text);
    return categoryOf(input.dtype) < Category::Float ? castScalar(*number, input.dtype) : *number;
  }
  if (input.host_scalar)
    throwUserError("argument '{}' is a number ({}), but got '{}'", input.name,
                   dtypeName(input.dtype), text);
  return loadTensor(input, text);
}

Given readInputs(const Fusion& fusion, const CallRequest& request) {
  const Graph& graph = fusion.graph();
  const std::vector<std::string> names = fusion.inputNames();
  Given given(names.size());
  for (const auto& [name, text] : request.inputs) {
    const size_t number = llvm::find(names, name) - names.begin();
    if (number == names.size())
      throwUserError("'{}' has no input '{}'; its inputs are: {}", graph.name, name,
                     llvm::join(names, ", "));
    given[number] = readInput(graph[graph.inputs[number].node], text);
  }
  return given;
}

Sizes chooseSizes(const Graph& graph, const Given& given, const CallRequest& request) {
  std::vector<const std::vector<int64_t>*> shapes;
  for (const std::optional<Argument>& argument : given) {
    const Tensor* tensor = argument ? std::get_if<Tensor>(&*argument) : nullptr;
    shapes.push_back(tensor != nullptr ? &tensor->shape() : nullptr);
  }
  Sizes sizes = inferSizes(graph, shapes, request.sizes);
  for (const std::string& name : sizeNames(graph)) {
    if (const auto usual = request.default_sizes.find(name); usual != request.default_sizes.end())
      sizes.insert(*usual);
    if (sizes.contains(name)) continue;
    if (!graph.default_sizes.contains(name))
      throwUserError(
          "nothing gives the size '{0}' of '{1}'; pass --size {0}=1024, or an --input that has it",
          name, graph.name);
    sizes[name] = graph.default_sizes.at(name);
  }
  return sizes;
}

Tensor withoutData(const Node& input, const Sizes& sizes) {
  std::vector<int64_t> shape;
  for (const Extent& extent : input.shape) shape.push_back(extent.evaluate(sizes));
  return {nullptr, input.dtype, shape, stridesOf(Layout::RowMajor, shape)};
}

Call describe(const Graph& graph, const Given& given, const CallRequest& request) {
  Call call{.sizes = chooseSizes(graph, given, request),
            .batch_invariant = request.batch_invariant};
  std::mt19937_64 random(request.seed);
  for (const auto& [input, argument] : llvm::zip_equal(graph.inputs, given)) {
    const Node& node = graph[input.node];
    if (argument && (node.host_scalar || std::holds_alternative<Tensor>(*argument)))
      call.arguments.push_back(*argument);
    else if (node.host_scalar)
      call.arguments.emplace_back(
          input.default_value.value_or(randomScalar(node.dtype, default_integer_limit, random)));
    else
      call.arguments.emplace_back(withoutData(node, call.sizes));
  }
  call.arguments = completeArguments(graph, call.arguments);
  return call;
}

/// For each input that is a gather's index, perhaps through views and casts: the extent that it
/// must stay below.
llvm::DenseMap<NodeId, int64_t> indexLimits(const Graph& graph, const Binding& binding) {
  llvm::DenseMap<NodeId, int64_t> limits;
  const auto limit = [&](NodeId id, int64_t extent) {
    int64_t& known = limits.try_emplace(id, extent).first->second;
    known = std::max<int64_t>(1, std::min(known, extent));
  };
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (node.kind == NodeKind::Gather || node.kind == NodeKind::Scatter)
      limit(node.operands[1], binding.shapes[node.operands[0]][node.axes[0]]);
    const bool passes_through =
        node.isView() || (node.kind == NodeKind::Elementwise && node.operands.size() == 1);
    if (passes_through && limits.contains(id)) limit(node.operands[0], limits.at(id));
    // A front end that lets an index count from the end writes where(i < 0, i + n, i).
    if (node.is(Op::Where) && limits.contains(id)) limit(node.operands[2], limits.at(id));
  }
  return limits;
}

/// For each node that is the ends of a matmul's groups, perhaps through views: the length that they
/// divide.
llvm::DenseMap<NodeId, int64_t> groupedLengths(const Graph& graph, const Sizes& sizes) {
  llvm::DenseMap<NodeId, int64_t> lengths;
  for (const Node& node : graph.nodes) {
    if (!node.isGroupedMatmul()) continue;
    const NodeId ends = viewedNode(graph, node.operands[2]);
    lengths.try_emplace(ends, groupedExtent(graph, node).evaluate(sizes));
  }
  return lengths;
}

}  // namespace

Call describeCall(const Fusion& fusion, const CallRequest& request) {
  return describe(fusion.graph(), readInputs(fusion, request), request);
}

Call makeCall(const Fusion& fusion, const CallRequest& request) {
  const Graph& graph = fusion.graph();
  const Given given = readInputs(fusion, request);
  Call call = describe(graph, given, request);
  const auto limits = indexLimits(graph, bindArguments(graph, call.arguments, call.sizes));
  const auto lengths = groupedLengths(graph, call.sizes);
  for (auto [input, argument, from_user] : llvm::zip_equal(graph.inputs, call.arguments, given)) {
    auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr || (from_user && std::holds_alternative<Tensor>(*from_user))) continue;
    // Each input has a sequence of its own, so giving one does not change the others.
    std::seed_seq seeds{request.seed, request.seed >> 32,
                        static_cast<uint64_t>(&input - graph.inputs.data())};
    std::mt19937_64 random(seeds);
    const int64_t limit =
        limits.contains(input.node) ? limits.at(input.node) : default_integer_limit;
    const std::optional<Argument>& number = from_user;
    *tensor = Tensor::empty(tensor->dtype(), tensor->shape());
    const auto grouped = lengths.find(input.node);
    int64_t groups = 0;
    fillTensor(*tensor, random, [&]() -> Scalar {
      if (number) return std::get<Scalar>(*number);
      if (grouped != lengths.end()) return grouped->second * ++groups / tensor->numel();
      return randomScalar(tensor->dtype(), limit, random);
    });
    *tensor = packed(*tensor);
  }
  return call;
}

}  // namespace fusewright
