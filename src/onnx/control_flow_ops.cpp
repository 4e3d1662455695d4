// If, Loop and Scan. An If is replaced by the branch that a call takes, a Scan by a Loop, and a
// short Loop by a copy of its body for each trip. run_loop.h runs the other loops.
#include "onnx/node_writer.h"
#include "onnx/run_loop.h"

namespace fusewright::onnx {
namespace {

// An unrolled loop stays in its fusion, but each trip's kernels take their time to compile.
constexpr int64_t max_unrolled_trips = 32;
constexpr int64_t max_unrolled_nodes = 1024;
// A loop that has a sequence runs only if it is unrolled.
constexpr int64_t max_trips_with_sequences = 4096;

Names namesBetween(const Names& names, size_t first, size_t end) {
  return {names.begin() + static_cast<ptrdiff_t>(first),
          names.begin() + static_cast<ptrdiff_t>(end)};
}

void append(Names& names, const Names& more) {
  names.insert(names.end(), more.begin(), more.end());
}

Names capturesOf(const SourceNode& node) {
  return namesBetween(node.inputs, node.inputs.size() - node.captures, node.inputs.size());
}

std::optional<Nodes> expandIf(const Node& node) {
  require(node.inputCount() == 1 + node.source.captures, "it takes one condition");
  const auto branch = node.required<GraphRef>(node.real(0) != 0 ? "then_branch" : "else_branch");
  require(branch->inputs.size() == node.source.captures, "its branches can have no inputs");
  require(branch->outputs.size() >= node.source.outputs.size(), "a branch has too few outputs");
  NodeWriter writer(node.source);
  return writer.finish(writer.call(*branch, capturesOf(node.source)));
}

/// Whether the body's condition is always true: it passes on the one that it gets, or a constant.
bool neverStops(const SourceGraph& body) {
  std::string name = body.outputs[0];
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (node->outputs != Names{name}) continue;
    if (node->op == "Constant" && node->attributes.contains("value")) {
      const auto* value = std::get_if<Constant>(&node->attributes.at("value"));
      return value != nullptr && value->numel() == 1 && realsOf(value->elements())[0] != 0;
    }
    if (node->op != "Identity" || node->inputs.empty()) return false;
    name = node->inputs[0];
  }
  return name == body.inputs[1];
}

/// Whether the body is short enough for this many copies. One with subgraphs could grow further.
bool isShort(const SourceGraph& body, int64_t trips) {
  const auto has_subgraph = [](const SourceNode& node) {
    return node.op == "If" || node.op == "Loop" || node.op == "Scan";
  };
  return trips <= max_unrolled_trips && trips * std::ssize(body.nodes) <= max_unrolled_nodes &&
         (trips <= 1 || std::ranges::none_of(body.nodes, has_subgraph));
}

/// The number of trips if the loop is to be unrolled.
std::optional<int64_t> tripsToUnroll(const Node& node, const LoopParts& parts) {
  bool has_sequences = false;
  for (size_t input = 0; input < node.inputCount(); ++input)
    has_sequences |= node.has(input) && !node.item(input).isTensor();
  const bool is_counted = node.has(0) && neverStops(*parts.body);
  if (!is_counted && has_sequences) throwUnsupported("a sequence in a loop that may end early");
  const auto is_known = [&](size_t input) { return !node.has(input) || node.item(input).constant; };
  if (!is_counted || (!has_sequences && !(is_known(0) && is_known(1)))) return std::nullopt;

  const bool starts = !node.has(1) || node.real(1) != 0;
  const int64_t trips = starts ? std::max<int64_t>(fixed(node.extent(0)), 0) : 0;
  // Without a trip, nothing tells the type of a scan output.
  const bool is_typed = trips > 0 || parts.scanned == 0;
  if (!has_sequences)
    return is_typed && isShort(*parts.body, trips) ? std::optional(trips) : std::nullopt;
  if (!is_typed || trips > max_trips_with_sequences)
    throwUnsupported(fmt::format("a sequence in a loop of {} trips", trips));
  return trips;
}

Value stackPieces(const Node& node) {
  return stack(node.all());
}

std::optional<Nodes> unrollLoop(const Node& node) {
  const LoopParts parts(node.source);
  const std::optional<int64_t> trips = tripsToUnroll(node, parts);
  if (!trips) return std::nullopt;
  NodeWriter writer(node.source);
  const std::string condition = writer.constant(converted(scalarOf(1), DType::Bool));
  const size_t first = LoopParts::first_carried_input;
  Names values = namesBetween(node.source.inputs, first, first + parts.carried);
  std::vector<Names> pieces(parts.scanned);
  for (int64_t trip = 0; trip < *trips; ++trip) {
    Names arguments{writer.integer(trip), condition};
    append(arguments, values);
    append(arguments, capturesOf(node.source));
    const Names results = writer.call(*parts.body, arguments);
    values = namesBetween(results, 1, 1 + parts.carried);
    for (size_t number = 0; number < parts.scanned; ++number)
      pieces[number].push_back(results[1 + parts.carried + number]);
  }
  for (const Names& list : pieces) values.push_back(writer.step<stackPieces>(list));
  return writer.finish(values);
}

/// An attribute of Scan that has a number for each scan input or each scan output.
Integers listOfScan(const Node& node, const char* name, size_t count) {
  Integers numbers = node.find<Integers>(name).value_or(Integers(count, 0));
  if (numbers.size() != count) throwUserError("its attribute '{}' needs {} numbers", name, count);
  return numbers;
}

/// Turns a scan output of a Loop into that of the Scan, which may have another axis and direction.
Value placeScanOutput(const Node& node) {
  const Value pieces = node.flag("direction") ? flip(node[0], {0}) : node[0];
  Axes order = axesBetween(1, pieces.rank());
  order.insert(order.begin() + node.axis(0), 0);
  return permute(pieces, order);
}

/// The parts of a Scan node. Its inputs are the states, the scan inputs and the captured values.
struct ScanParts {
  explicit ScanParts(const Node& node) : body(node.required<GraphRef>("body")) {
    const int64_t own = std::ssize(node.source.inputs) - static_cast<int64_t>(node.source.captures);
    const auto count = node.required<int64_t>("num_scan_inputs");
    require(count > 0 && count <= own, "it lacks a scan input");
    states = own - count;
    require(body->inputs.size() == node.inputCount() && body->outputs.size() >= states,
            "its body needs an input for each state and scan input, and an output for each state");
    for (const int64_t axis : listOfScan(node, "scan_input_axes", count))
      axes.push_back(axisOf(axis, node.rank(states + axes.size())));
    const Extent length = node.shape(states)[axes[0]];
    for (size_t number = 1; number < axes.size(); ++number) {
      const Extent other = node.shape(states + number)[axes[number]];
      require(other == length || fixed(other) == fixed(length), "its scan inputs differ in length");
    }
  }

  GraphRef body;
  size_t states;
  /// The axis that each scan input is scanned along.
  Integers axes;
};

/// The body of the Loop for a Scan. It captures the scan inputs whole, and picks a piece of each.
GraphRef loopBodyOf(const Node& node, const ScanParts& parts, NodeWriter& writer) {
  SourceGraph body{.inputs = {writer.newName(), writer.newName()}};
  const std::string trip = body.inputs[0];
  Names arguments;
  while (arguments.size() < node.inputCount()) arguments.push_back(writer.newName());
  append(body.inputs, arguments);
  const Integers directions = listOfScan(node, "scan_input_directions", parts.axes.size());
  for (size_t number = 0; number < parts.axes.size(); ++number) {
    const std::string index =
        directions[number] == 0 ? trip : writer.op("Sub", {writer.integer(-1), trip});
    std::string& argument = arguments[parts.states + number];
    argument = writer.op("Gather", {argument, index}, {{"axis", parts.axes[number]}});
  }
  // A captured value that is left out must stay so.
  for (size_t number = 0; number < arguments.size(); ++number) {
    if (!node.has(number)) arguments[number].clear();
  }
  body.outputs = {body.inputs[1]};
  append(body.outputs, writer.call(*parts.body, arguments));
  body.nodes = writer.take();
  return std::make_shared<const SourceGraph>(std::move(body));
}

std::optional<Nodes> expandScan(const Node& node) {
  if (node.opset < 9) throwUnsupported("its form in opset 8");
  const ScanParts parts(node);
  NodeWriter writer(node.source);
  const GraphRef body = loopBodyOf(node, parts, writer);
  const std::string shape = writer.op("Shape", {writer.input(parts.states)});
  Names inputs{writer.op("Gather", {shape, writer.integer(parts.axes[0])}), ""};
  append(inputs, node.source.inputs);
  Names results = writer.add({.op = "Loop",
                              .inputs = inputs,
                              .attributes = {{"body", body}},
                              .captures = node.inputCount() - parts.states},
                             parts.body->outputs.size());

  const size_t count = results.size() - parts.states;
  const Integers axes = listOfScan(node, "scan_output_axes", count);
  const Integers directions = listOfScan(node, "scan_output_directions", count);
  for (size_t number = 0; number < count; ++number) {
    std::string& result = results[parts.states + number];
    result = writer.step<placeScanOutput>(
        {result}, {{"axis", axes[number]}, {"direction", directions[number]}});
  }
  return writer.finish(results);
}

}  // namespace

void addControlFlowOps(Expansions& ops) {
  ops["If"] = expandIf;
  ops["Loop"] = unrollLoop;
  ops["Scan"] = expandScan;
}

}  // namespace fusewright::onnx
