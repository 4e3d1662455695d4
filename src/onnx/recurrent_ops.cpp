// RNN, GRU and LSTM. For each direction, one product applies the input's weights to all the steps
// at once, and a Scan then runs the cell. Everything is computed in at least f32.
#include <cmath>

#include "onnx/node_writer.h"
#include "onnx/quantization.h"

namespace fusewright::onnx {
namespace {

// The inputs of the ops. DynamicQuantizeLSTM has the last two, each with its zero point after it.
enum OpInput : uint8_t {
  X,
  W,
  R,
  B,
  Lengths,
  InitialHidden,
  InitialCell,
  Peepholes,
  ScaleOfW,
  ScaleOfR = 10
};

// The inputs of a cell. A layer is four inputs: a matrix, its bias, its scale and its zero point.
enum CellInput : uint8_t { Hidden, Cell, FromInput, IsInSequence, CellPeepholes, RecurrentLayer };

/// x times the layer that begins at the node's input `first`.
Value applyLayer(const Node& node, const Value& x, size_t first) {
  if (!node.has(first + 2)) return matmul(x, node[first], node.optional(first + 1));
  const Value y = quantizedMatmul(quantizeDynamically(x),
                                  {node[first], node[first + 2], node.optional(first + 3)});
  return node.has(first + 1) ? y + node[first + 1] : y;
}

/// An activation, with the defaults of its parameters. NaN means that it has no such parameter.
struct Activation {
  Value (*function)(const Value& x, double alpha, double beta);
  double alpha = NAN;
  double beta = NAN;
};

const Activation& activationNamed(std::string name) {
  static const std::map<std::string, Activation> activations{
      {"affine", {[](const Value& x, double a, double b) { return x * a + b; }, 1, 0}},
      {"elu", {[](const Value& x, double a, double) { return elu(x, a); }, 1}},
      {"hardsigmoid",
       {[](const Value& x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2, 0.5}},
      {"leakyrelu", {[](const Value& x, double a, double) { return leakyRelu(x, a); }, 0.01}},
      {"relu", {[](const Value& x, double, double) { return relu(x); }}},
      {"scaledtanh", {[](const Value& x, double a, double b) { return tanh(x * b) * a; }, 1, 1}},
      {"sigmoid", {[](const Value& x, double, double) { return sigmoid(x); }}},
      {"softplus", {[](const Value& x, double, double) { return logaddexp(x, 0); }}},
      {"softsign", {[](const Value& x, double, double) { return softsign(x); }}},
      {"tanh", {[](const Value& x, double, double) { return tanh(x); }}},
      {"thresholdedrelu",
       {[](const Value& x, double a, double) { return where(x > a, x, 0); }, 1}}};
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (!activations.contains(name)) throwUserError("there is no activation '{}'", name);
  return activations.at(name);
}

/// The activations of a cell.
class Activations {
 public:
  Activations(const Node& node, const Names& defaults) : clip_(node.find<double>("clip")) {
    const std::optional<Names> given = node.find<Names>("activations");
    const size_t first = given ? node.required<int64_t>("direction number") * defaults.size() : 0;
    const Names names = given.value_or(defaults);
    require(names.size() >= first + defaults.size(), "it has too few activations");
    // The lists have numbers only for those activations that take them.
    auto alphas =
        node.find<std::vector<double>>("activation_alpha").value_or(std::vector<double>());
    auto betas = node.find<std::vector<double>>("activation_beta").value_or(std::vector<double>());
    const auto take = [](std::vector<double>& list, double& parameter) {
      if (std::isnan(parameter) || list.empty()) return;
      parameter = list.front();
      list.erase(list.begin());
    };
    for (size_t number = 0; number < first + defaults.size(); ++number) {
      Activation activation = activationNamed(names[number]);
      take(alphas, activation.alpha);
      take(betas, activation.beta);
      if (number >= first) chosen_.push_back(activation);
    }
  }

  Value apply(size_t number, const Value& x) const {
    return chosen_[number].function(x, chosen_[number].alpha, chosen_[number].beta);
  }
  /// Applies an activation to a gate, which is clipped first.
  Value gate(size_t number, const Value& x) const {
    return apply(number, clip_ ? clamp(x, -*clip_, *clip_) : x);
  }

 private:
  std::optional<double> clip_;
  std::vector<Activation> chosen_;
};

/// The gate with this number, among those that lie side by side in x.
Value gateIn(const Node& node, const Value& x, int64_t number) {
  const Extent size = node.shape(Hidden)[1];
  return narrow(x, -1, size * number, size);
}

/// A cell's results: the new states, and then the step's output. Past its sequence's end, a row
/// keeps its states and its output is 0.
std::vector<Value> cellResults(const Node& node, std::vector<Value> states) {
  Value output = states[0];
  if (node.has(IsInSequence)) {
    output = where(node[IsInSequence], output, 0);
    for (size_t number = 0; number < states.size(); ++number)
      states[number] = where(node[IsInSequence], states[number], node[number]);
  }
  states.push_back(output);
  return states;
}

std::vector<Value> simpleCell(const Node& node) {
  const Value sum = node[FromInput] + applyLayer(node, node[Hidden], RecurrentLayer);
  return cellResults(node, {Activations(node, {"Tanh"}).gate(0, sum)});
}

/// The gates are the update, the reset and the candidate.
std::vector<Value> gruCell(const Node& node) {
  const Activations activations(node, {"Sigmoid", "Tanh"});
  const Value hidden = node[Hidden];
  const Extent size = node.shape(Hidden)[1];
  // The products of the gates from `first` up to `end`, which is excluded.
  const auto product = [&](const Value& x, int64_t first, int64_t end) {
    const auto part = [&](const Value& y) {
      return narrow(y, -1, size * first, size * (end - first));
    };
    const OptionalValue bias = node.optional(RecurrentLayer + 1);
    return matmul(x, part(node[RecurrentLayer]), bias ? OptionalValue(part(*bias)) : std::nullopt);
  };
  const bool resets_product = node.flag("linear_before_reset");
  const Value from_hidden = product(hidden, 0, resets_product ? 3 : 2);
  const auto gate = [&](int number) {
    return activations.gate(
        0, gateIn(node, node[FromInput], number) + gateIn(node, from_hidden, number));
  };
  const Value update = gate(0);
  const Value reset = gate(1);
  const Value recalled =
      resets_product ? reset * gateIn(node, from_hidden, 2) : product(reset * hidden, 2, 3);
  const Value candidate = activations.gate(1, gateIn(node, node[FromInput], 2) + recalled);
  return cellResults(node, {(1 - update) * candidate + update * hidden});
}

/// The gates are the input, the output, the forget gate and the candidate.
std::vector<Value> lstmCell(const Node& node) {
  const Activations activations(node, {"Sigmoid", "Tanh", "Tanh"});
  const Value sums = node[FromInput] + applyLayer(node, node[Hidden], RecurrentLayer);
  const auto gate = [&](int number, const Value& cell) {
    const Value sum = gateIn(node, sums, number);
    return activations.gate(
        0, node.has(CellPeepholes) ? sum + gateIn(node, node[CellPeepholes], number) * cell : sum);
  };
  const Value input = gate(0, node[Cell]);
  const Value forget = node.flag("input_forget") ? 1 - input : gate(2, node[Cell]);
  const Value cell = forget * node[Cell] + input * activations.gate(1, gateIn(node, sums, 3));
  return cellResults(node, {gate(1, cell) * activations.apply(2, cell), cell});
}

// The steps around the Scan. Inside them, time is the first axis, whatever the node's layout.

Value inTimeMajorOrder(const Node& node) {
  require(node.rank(0) == 3, "its input and its initial states need 3 axes");
  return widened(node.flag("layout") ? transpose(node[0], 0, 1) : node[0]);
}

Value ofDirection(const Node& node) {
  return widened(select(node[0], 0, node.required<int64_t>("direction number")));
}

Value matrixOfDirection(const Node& node) {
  require(node.rank(0) == 3, "its weights need 3 axes");
  return transpose(ofDirection(node), 0, 1);
}

/// The biases of the input's layer and of the recurrent one.
std::vector<Value> biasesOfDirection(const Node& node) {
  require(node.rank(0) == 2, "its biases need 2 axes");
  const Extent half = node.shape(0)[1] / 2;
  return split(ofDirection(node), {half, half});
}

Value projectInput(const Node& node) {
  return applyLayer(node, node[0], 1);
}

/// The inputs are the sequences and the recurrent matrix.
Value zeroState(const Node& node) {
  return node.builder.full({node.shape(0)[1], node.shape(1)[0]}, 0, node.item(0).dtype());
}

/// The inputs are the sequences and their lengths. The result is [steps, batch, 1].
Value isInSequence(const Node& node) {
  const Extent steps = node.shape(0)[0];
  const Value lengths =
      withCheck(node[1], (node[1] >= 0) & (node[1] <= steps),
                fmt::format("{}: each length in '{}' must be from 0 to the number of steps",
                            node.source.label, node.source.inputs[1]));
  return along(node.builder.iota(steps), 0, 3) < along(lengths, 1, 3);
}

/// Joins one of the results of each direction. The first input is the node's own, for its dtype.
Value joinDirections(const Node& node) {
  std::vector<Value> parts;
  for (size_t input = 1; input < node.inputCount(); ++input) parts.push_back(node[input]);
  const bool is_state = parts[0].rank() == 2;
  Value y = cast(stack(parts, is_state ? 0 : 1), node.item(0).dtype());
  if (!node.flag("layout")) return y;
  return is_state ? transpose(y, 0, 1) : permute(y, {2, 0, 1, 3});
}

template <auto CellFunction, size_t States>
class Recurrence {
 public:
  static std::optional<Nodes> expand(const Node& node) { return Recurrence(node).write(); }

 private:
  explicit Recurrence(const Node& node) : node_(node), writer_(node.source) {}

  Nodes write() {
    const std::string direction = node_.text("direction", "forward");
    require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
            "its direction must be forward, reverse or bidirectional");
    const int64_t count = direction == "bidirectional" ? 2 : 1;
    require(node_.rank(W) == 3 && node_.shape(W)[0] == count && node_.rank(R) == 3,
            "it needs weights for each of its directions");
    const std::string x = writer_.step<inTimeMajorOrder>({writer_.input(X)});
    // All the inputs come before either Scan, so that they are computed in one fusion.
    std::vector<Names> inputs;
    for (int64_t number = 0; number < count; ++number) inputs.push_back(cellInputs(x, number));
    // These are the inputs of joinDirections for the output, and then for each state.
    std::vector<Names> parts(1 + States, {writer_.input(X)});
    for (int64_t number = 0; number < count; ++number) {
      const Names results = scan(inputs[number], number, direction == "reverse" || number == 1);
      parts[0].push_back(results[States]);
      for (size_t state = 0; state < States; ++state) parts[1 + state].push_back(results[state]);
    }
    Names outputs;
    for (const Names& list : parts) outputs.push_back(writer_.step<joinDirections>(list));
    return writer_.finish(outputs);
  }

  /// The part of a value for one direction, or no name if the value has none.
  template <auto Function = ofDirection>
  std::string partOf(const std::string& name, int64_t direction) {
    return name.empty() ? "" : writer_.step<Function>({name}, {{"direction number", direction}});
  }

  Names layer(OpInput matrix, OpInput scale, const std::string& bias, int64_t direction) {
    // Quantized matrices are stored transposed.
    const std::string part = node_.has(scale)
                                 ? partOf(writer_.input(matrix), direction)
                                 : partOf<matrixOfDirection>(writer_.input(matrix), direction);
    return {part, bias, partOf(writer_.input(scale), direction),
            partOf(writer_.input(scale + 1), direction)};
  }

  /// The values for each CellInput. Those that vary with the step are given for all steps.
  Names cellInputs(const std::string& x, int64_t direction) {
    const Names biases = node_.has(B)
                             ? writer_.steps<biasesOfDirection>({writer_.input(B)}, 2,
                                                                {{"direction number", direction}})
                             : Names(2);
    Names projected = layer(W, ScaleOfW, biases[0], direction);
    projected.insert(projected.begin(), x);
    const Names recurrent = layer(R, ScaleOfR, biases[1], direction);

    Names inputs(RecurrentLayer);
    for (size_t state = 0; state < States; ++state) {
      const std::string initial = writer_.input(InitialHidden + state);
      inputs[state] = initial.empty()
                          ? writer_.step<zeroState>({x, recurrent[0]})
                          : partOf(writer_.step<inTimeMajorOrder>({initial}), direction);
    }
    inputs[FromInput] = writer_.step<projectInput>(projected);
    if (node_.has(Lengths))
      inputs[IsInSequence] = writer_.step<isInSequence>({x, writer_.input(Lengths)});
    inputs[CellPeepholes] = partOf(writer_.input(Peepholes), direction);
    inputs.insert(inputs.end(), recurrent.begin(), recurrent.end());
    return inputs;
  }

  /// Gives the last states, and then the outputs of all steps.
  Names scan(const Names& cell_inputs, int64_t direction, bool is_reversed) {
    NodeWriter body_writer(node_.source);
    Names inner = cell_inputs;
    SourceGraph body;
    Names inputs;
    for (size_t number = 0; number < inner.size(); ++number) {
      if (inner[number].empty()) continue;
      inputs.push_back(cell_inputs[number]);
      body.inputs.push_back(inner[number] = body_writer.newName());
    }
    body.outputs =
        body_writer.steps<CellFunction>(inner, States + 1, {{"direction number", direction}});
    body.nodes = body_writer.take();
    const int64_t scanned = node_.has(Lengths) ? 2 : 1;
    const int64_t order = is_reversed ? 1 : 0;
    return writer_.add(
        {.op = "Scan",
         .inputs = inputs,
         .attributes = {{"body", std::make_shared<const SourceGraph>(std::move(body))},
                        {"num_scan_inputs", scanned},
                        {"scan_input_directions", Integers(scanned, order)},
                        {"scan_output_directions", Integers{order}}},
         .captures = inputs.size() - States - scanned},
        States + 1);
  }

  const Node& node_;
  NodeWriter writer_;
};

}  // namespace

void addRecurrentOps(Expansions& ops) {
  ops["GRU"] = Recurrence<gruCell, 1>::expand;
  ops["LSTM"] = ops["com.microsoft.DynamicQuantizeLSTM"] = Recurrence<lstmCell, 2>::expand;
  ops["RNN"] = Recurrence<simpleCell, 1>::expand;
}

}  // namespace fusewright::onnx
