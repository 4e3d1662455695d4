// Sequences and optionals. They exist only while importing: a sequence is a list of items, and an
// optional is its element, or an empty item.
#include "onnx/ops.h"

namespace fusewright::onnx {
namespace {

using Elements = std::vector<Item>;

Item sequenceOf(Elements elements) {
  return {.sequence = std::make_shared<const Elements>(std::move(elements))};
}

const Elements& elementsOf(const Node& node) {
  require(node.item(0).sequence != nullptr, "its input must be a sequence");
  return *node.item(0).sequence;
}

/// The position that an input gives, counted from 0. It must be below `end`.
int64_t positionIn(const Node& node, size_t input, int64_t end) {
  const int64_t length = std::ssize(elementsOf(node));
  const int64_t given = fixed(node.extent(input));
  const int64_t position = given < 0 ? given + length : given;
  if (position < 0 || position >= end)
    throwUserError("a sequence of {} tensors has no position {}", length, given);
  return position;
}

Item tensorIn(const Node& node, size_t input) {
  require(node.item(input).isTensor(), "a sequence can hold only tensors");
  if (node.item(input).narrow_type != 0) throwUnsupported("a sequence of narrow integers");
  return node.item(input);
}

Item construct(const Node& node) {
  Elements elements;
  while (elements.size() < node.inputCount()) elements.push_back(tensorIn(node, elements.size()));
  return sequenceOf(std::move(elements));
}

Item insert(const Node& node) {
  Elements elements = elementsOf(node);
  const int64_t length = std::ssize(elements);
  elements.insert(elements.begin() + (node.has(2) ? positionIn(node, 2, length + 1) : length),
                  tensorIn(node, 1));
  return sequenceOf(std::move(elements));
}

Item erase(const Node& node) {
  Elements elements = elementsOf(node);
  const int64_t length = std::ssize(elements);
  require(length > 0, "its sequence is empty");
  elements.erase(elements.begin() + (node.has(1) ? positionIn(node, 1, length) : length - 1));
  return sequenceOf(std::move(elements));
}

Item splitToSequence(const Node& node) {
  tensorIn(node, 0);
  const int axis = node.axis(0);
  const bool has_lengths = node.has(1) && node.rank(1) > 0;
  if (!has_lengths) fixed(node.shape(0)[axis]);
  const std::vector<Value> pieces =
      has_lengths ? split(node[0], node.extents(1), axis)
                  : splitEvery(node[0], node.has(1) ? fixed(node.extent(1)) : 1, axis);
  const bool drops_axis = !node.has(1) && !node.flag("keepdims", true);
  Elements elements;
  for (const Value& piece : pieces)
    elements.push_back({.value = drops_axis ? select(piece, axis, 0) : piece});
  return sequenceOf(std::move(elements));
}

Item concatenate(const Node& node) {
  std::vector<Value> pieces;
  for (const Item& element : elementsOf(node)) pieces.push_back(node.valueOf(element));
  require(!pieces.empty(), "its sequence is empty");
  const auto axis = node.required<int64_t>("axis");
  const int rank = pieces[0].rank();
  return {.value = node.flag("new_axis") ? stack(pieces, axisOf(axis, rank + 1))
                                         : cat(pieces, axisOf(axis, rank))};
}

bool hasElement(const Node& node) {
  return node.has(0) && (node.item(0).isTensor() || node.item(0).sequence);
}

}  // namespace

void addSequenceOps(ItemOps& ops) {
  ops["ConcatFromSequence"] = concatenate;
  ops["Optional"] = [](const Node& node) { return node.has(0) ? node.item(0) : Item(); };
  ops["OptionalGetElement"] = [](const Node& node) {
    require(hasElement(node), "its optional is empty");
    return node.item(0);
  };
  ops["OptionalHasElement"] = [](const Node& node) {
    return itemOf({{hasElement(node) ? 1 : 0}, {}, DType::Bool});
  };
  ops["SequenceAt"] = [](const Node& node) {
    return elementsOf(node)[positionIn(node, 1, std::ssize(elementsOf(node)))];
  };
  ops["SequenceConstruct"] = construct;
  ops["SequenceEmpty"] = [](const Node&) { return sequenceOf({}); };
  ops["SequenceErase"] = erase;
  ops["SequenceInsert"] = insert;
  ops["SequenceLength"] = [](const Node& node) {
    return itemOf({{std::ssize(elementsOf(node))}, {}});
  };
  ops["SplitToSequence"] = splitToSequence;
}

}  // namespace fusewright::onnx
