#include "onnx/cache_in_place.h"

#include "api/describe.h"
#include "onnx/graphs.h"
#include "onnx/ops.h"

namespace fusewright::onnx {
namespace {

/// An output of an op that is one of its inputs with new tokens added.
struct CacheUpdate {
  std::string_view op;
  size_t output;
  size_t input;
  /// Whether the op appends the tokens. Otherwise it takes a whole buffer already.
  bool appends;
};

constexpr CacheUpdate cache_updates[] = {
    {"Concat", 0, 0, true},
    {"Attention", 1, 4, true},
    {"Attention", 2, 5, true},
    {"com.microsoft.MultiHeadAttention", 1, 6, true},
    {"com.microsoft.MultiHeadAttention", 2, 7, true},
    {"com.microsoft.GroupQueryAttention", 1, 3, false},
    {"com.microsoft.GroupQueryAttention", 2, 4, false},
    {"TensorScatter", 0, 0, false},
};

/// The axis of the tokens in the caches of the ops for attention.
constexpr int64_t token_axis = 2;

/// The inputs are a buffer and a length.
Results filledPart(const Node& node) {
  const int axis = node.axis(0);
  requireAtMost(node.builder, node.extent(1), node.shape(0)[axis], "the cache is full");
  return narrow(node[0], axis, 0, node.extent(1));
}

/// The inputs are a buffer, how much of it is filled, and the grown cache. The results are the
/// buffer with the new tokens in it, and its part that is filled then.
Results appendToBuffer(const Node& node) {
  const int axis = node.axis(0);
  const Extent past = node.extent(1);
  const Extent total = node.shape(2)[axis];
  requireAtMost(node.builder, total, node.shape(0)[axis], "the cache is full");
  // A Concat gives its new tokens as a fourth input, which saves cutting them out again.
  const Value added = node.has(3) ? node[3] : narrow(node[2], axis, past, total - past);
  const Value buffer = overwrite(node[0], narrow(node[0], axis, past, total - past), added);
  return std::vector{buffer, narrow(buffer, axis, 0, total)};
}

class CacheRewriter {
 public:
  explicit CacheRewriter(Source& source) : source_(source), nodes_(source.graph.nodes) {}

  InPlaceCaches run() && {
    for (TensorInfo& output : source_.outputs) rewriteIfCache(output);
    if (caches_.inputs.empty())
      throwUserError(
          "it has no cache to update in place: no output is an input with new tokens added");
    for (const auto& [name, length] : caches_.lengths) checkIsGiven(length);
    sortNodes(source_.graph);
    return std::move(caches_);
  }

 private:
  SourceNode* producerOf(const std::string& name) {
    const auto found = std::ranges::find_if(
        nodes_, [&](const SourceNode& node) { return std::ranges::count(node.outputs, name) > 0; });
    return found == nodes_.end() ? nullptr : &*found;
  }

  /// The value that `name` is a copy of. Exporters write a copy as a Concat of one piece too.
  std::string originOf(std::string name) {
    while (const SourceNode* node = producerOf(name)) {
      if ((node->op != "Identity" && node->op != "Concat") || node->inputs.size() != 1) break;
      name = node->inputs[0];
    }
    return name;
  }

  void renameUses(const std::string& name, const std::string& replacement) {
    for (SourceNode& node : nodes_) std::ranges::replace(node.inputs, name, replacement);
  }

  void rewriteIfCache(TensorInfo& output) {
    const std::string grown = originOf(output.name);
    SourceNode* node = producerOf(grown);
    for (const CacheUpdate& update : cache_updates) {
      if (node == nullptr || node->op != update.op || update.input >= node->inputs.size()) continue;
      if (update.output >= node->outputs.size() || node->outputs[update.output] != grown) continue;
      const auto input = std::ranges::find(source_.inputs, originOf(node->inputs[update.input]),
                                           &TensorInfo::name);
      if (input == source_.inputs.end() || !input->shape) return;
      if (!update.appends) {
        node->attributes[in_place_attribute] = int64_t{1};
      } else if (!rewriteAppend(*node, update.output, *input, output.name)) {
        return;
      }
      caches_.inputs[output.name] = input->name;
      output.shape = input->shape;
      return;
    }
  }

  /// Returns false if the input does not grow along a named size, and so is no cache.
  bool rewriteAppend(SourceNode& node, size_t number, TensorInfo& input,
                     const std::string& output) {
    const auto* given = node.attributes.contains("axis")
                            ? std::get_if<int64_t>(&node.attributes.at("axis"))
                            : nullptr;
    const int64_t axis =
        axisOf(given != nullptr ? *given : token_axis, static_cast<int>(input.shape->size()));
    Extent& length = (*input.shape)[axis];
    if (length.constant()) return false;
    const std::string filled = scoped(input.name, "length");
    caches_.lengths[filled] = itemOf({{length}, {}});
    length = Extent::named("capacity");

    const std::string past = scoped(input.name, "past");
    renameUses(input.name, past);
    // The output's name passes to the buffer, and those who read the grown cache get a view of
    // that.
    const std::string view = scoped(output, "filled");
    renameUses(node.outputs[number], view);
    renameUses(output, view);
    node.outputs[number] = scoped(output, "grown");
    if (SourceNode* copy = producerOf(output)) copy->outputs = {scoped(output, "copy")};

    const bool is_pair = node.op == "Concat" && node.inputs.size() == 2;
    const Attributes attributes{{"axis", axis}};
    const Nodes added{
        {.label = node.label,
         .inputs = {input.name, filled},
         .outputs = {past},
         .attributes = attributes,
         .translation = filledPart},
        {.label = node.label,
         .inputs = {input.name, filled, node.outputs[number], is_pair ? node.inputs[1] : ""},
         .outputs = {output, view},
         .attributes = attributes,
         .translation = appendToBuffer}};
    nodes_.insert(nodes_.begin(), added.begin(), added.end());
    return true;
  }

  /// A buffer's shape no longer tells how much of it is filled, so that of another input must.
  void checkIsGiven(const Item& length) const {
    std::set<std::string> given;
    for (const TensorInfo& input : source_.inputs)
      given.merge(NeedsSizes(input.shape.value_or(Shape())).names);
    for (const std::string& name : NeedsSizes(length.numbers->elements).names) {
      if (!given.contains(name))
        throwUserError(
            "with its cache in place, no input's shape tells the size '{0}'; state the length of "
            "its mask in terms of that, as in total = {0} + length",
            name);
    }
  }

  Source& source_;
  Nodes& nodes_;
  InPlaceCaches caches_;
};

}  // namespace

InPlaceCaches updateCachesInPlace(Source& source) {
  return CacheRewriter(source).run();
}

}  // namespace fusewright::onnx
