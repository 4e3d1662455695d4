#include "onnx/run_loop.h"

#include "onnx/node.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

constexpr size_t first_carried = LoopParts::first_carried_input;

/// A tensor, and its shape in terms of named sizes.
struct Shaped {
  Tensor tensor;
  Shape shape;
};

class LoopRun {
 public:
  LoopRun(const Stage& stage, CallState& state)
      : stage_(stage),
        node_(*stage.stop.node),
        parts_(node_),
        state_(state),
        pieces_(parts_.scanned) {}

  Items run() && {
    for (size_t number = 0; number < parts_.carried; ++number)
      carried_.push_back(shaped(input(first_carried + number), state_));
    const bool has_count = !node_.inputs[0].empty();
    const int64_t count =
        has_count ? numberIn(input(0), state_) : std::numeric_limits<int64_t>::max();
    bool goes_on = node_.inputs[1].empty() || numberIn(input(1), state_) != 0;
    int64_t trips = 0;
    while (goes_on && trips < count) goes_on = runTrip(trips++);

    Items arrived;
    for (size_t number = 0; number < node_.outputs.size(); ++number) {
      const std::string& name = node_.outputs[number];
      if (name.empty()) continue;
      const Shaped result =
          number < parts_.carried ? carried_[number] : scanOutput(number - parts_.carried);
      arrived[name] = state_.receive(name, result.tensor, result.shape);
    }
    return arrived;
  }

 private:
  const Item& input(size_t number) const { return stage_.items().at(node_.inputs[number]); }

  [[noreturn]] void fail(const std::string& problem) const {
    throwUserError("{}: {}", node_.label, problem);
  }

  Shaped shaped(const Item& item, const CallState& state) const {
    if (!item.isTensor() || item.narrow_type != 0)
      fail("a result that is a sequence or a narrow integer is not supported in this kind of loop");
    const Tensor tensor = state.tensorOf(item);
    // A constant is on the CPU, wherever the call runs.
    const Runner& runner = state.runner;
    return {item.stored ? tensor : copyTo(tensor, runner.place, runner.stream), item.shape()};
  }

  int64_t numberIn(const Item& item, const CallState& state) const {
    const Tensor tensor = state.onHost(item);
    if (tensor.numel() != 1) fail("its trip count and its condition must each be one number");
    if (tensor.dtype() == DType::Bool) return *static_cast<const uint8_t*>(tensor.data());
    return integersOf(tensor)[0];
  }

  /// Stores the body's inputs in the state of a trip, and gives the items of those that change.
  Items startTrip(int64_t trip, CallState& state) const {
    const Names& inputs = parts_.body->inputs;
    for (size_t number = first_carried + parts_.carried; number < inputs.size(); ++number) {
      if (!node_.inputs[number].empty() && input(number).stored)
        state.tensors.emplace(inputs[number], state_.tensorOf(input(number)));
    }
    Items arrived{{inputs[0], state.receive(inputs[0], scalarOf(trip), Shape())}};
    for (size_t number = 0; number < parts_.carried; ++number) {
      const std::string& name = inputs[first_carried + number];
      // Each trip expects the first one's shape, so that all trips share few imports.
      const Shape expected = input(first_carried + number).shape();
      arrived[name] = state.receive(name, carried_[number].tensor, expected);
    }
    return arrived;
  }

  /// Returns whether the loop goes on.
  bool runTrip(int64_t trip) {
    CallState state = state_.forTrip();
    const Items arrived = startTrip(trip, state);
    const StageRef last = runToLastStage(*stage_.body, arrived, state);
    runStage(*last, state);
    const auto output = [&](size_t number) -> const Item& {
      return last->items().at(parts_.body->outputs[number]);
    };
    for (size_t number = 0; number < parts_.carried; ++number)
      carried_[number] = shaped(output(1 + number), state);
    for (size_t number = 0; number < parts_.scanned; ++number)
      pieces_[number].push_back(shaped(output(1 + parts_.carried + number), state));
    return numberIn(output(0), state) != 0;
  }

  /// A scan output of a loop that made no trip. Its type is that of the body's import.
  Shaped emptyScanOutput(size_t number) const {
    CallState state = state_.forTrip();
    const Items arrived = startTrip(0, state);
    const StageRef stage = stage_.body->stageFor(arrived, state.sizes);
    if (!stage->isLast())
      fail("a scan output whose shape depends on data is not supported if the loop makes no trip");
    const Item& piece = stage->items().at(parts_.body->outputs[1 + parts_.carried + number]);
    std::vector<int64_t> extents{0};
    for (const Extent& extent : piece.shape()) extents.push_back(extent.evaluate(state.sizes));
    const Tensor empty = Tensor::empty(piece.dtype(), extents);
    return {copyTo(empty, state.runner.place, state.runner.stream), joined({0}, piece.shape())};
  }

  Shaped scanOutput(size_t number) const {
    const std::vector<Shaped>& pieces = pieces_[number];
    if (pieces.empty()) return emptyScanOutput(number);
    const Tensor& first = pieces[0].tensor;
    std::vector<int64_t> extents = first.shape();
    extents.insert(extents.begin(), std::ssize(pieces));
    const Tensor stacked = Tensor::empty(first.dtype(), extents);
    auto* end = static_cast<char*>(stacked.data());
    for (const Shaped& piece : pieces) {
      if (piece.tensor.shape() != first.shape() || piece.tensor.dtype() != first.dtype())
        fail("a scan output must have the same type and shape on every trip");
      const Tensor dense = state_.onHost(piece.tensor);
      end = std::ranges::copy(bytesOf(dense), end).out;
    }
    // Unless the loop ended early, the output has the extent that its trip count has.
    const std::optional<Numbers> count =
        node_.inputs[0].empty() ? std::nullopt : numbersOf(input(0));
    const Extent length = count ? count->elements[0] : Extent(-1);
    return {copyTo(stacked, state_.runner.place, state_.runner.stream),
            joined({length}, pieces[0].shape)};
  }

  const Stage& stage_;
  const SourceNode& node_;
  const LoopParts parts_;
  CallState& state_;
  std::vector<Shaped> carried_;
  /// For each scan output, what each trip has given.
  std::vector<std::vector<Shaped>> pieces_;
};

}  // namespace

LoopParts::LoopParts(const SourceNode& loop) {
  const auto found = loop.attributes.find("body");
  require(found != loop.attributes.end() && std::holds_alternative<GraphRef>(found->second),
          "it lacks the attribute 'body'");
  body = std::get<GraphRef>(found->second);
  require(body->inputs.size() == loop.inputs.size(),
          "its body needs an input for the trip, the condition and each carried value");
  carried = loop.inputs.size() - loop.captures - first_carried;
  require(body->outputs.size() > carried && body->outputs.size() > loop.outputs.size(),
          "its body needs an output for the condition, each carried value and each scan output");
  scanned = body->outputs.size() - 1 - carried;
  for (size_t number = 0; number < carried; ++number)
    require(!loop.inputs[first_carried + number].empty(), "it lacks a carried value");
}

Frame frameOfBody(const SourceNode& loop, const Frame& around) {
  const LoopParts parts(loop);
  const Names& inputs = parts.body->inputs;
  Frame frame = Frame::of(around.name + "_loop", parts.body);
  // The body runs only while the condition holds.
  frame.items[inputs[1]] = {.constant = converted(scalarOf(1), DType::Bool)};
  for (size_t number = first_carried + parts.carried; number < inputs.size(); ++number) {
    if (loop.inputs[number].empty()) continue;
    Item& captured = frame.items[inputs[number]] = around.items.at(loop.inputs[number]);
    if (captured.stored) captured.stored->name = inputs[number];
  }
  return frame;
}

Items runLoop(const Stage& stage, CallState& state) {
  return LoopRun(stage, state).run();
}

}  // namespace fusewright::onnx
