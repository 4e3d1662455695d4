// What an op's importer sees of its node.
#pragma once

#include "onnx/item.h"
#include "onnx/source.h"
#include "support/error.h"

namespace fusewright::onnx {

using Integers = std::vector<int64_t>;

class Node {
 public:
  /// `inputs` has null for an optional input that is left out.
  Node(const SourceNode& source, std::vector<Item*> inputs, Target& target)
      : source(source),
        opset(source.opset),
        builder(target.builder),
        inputs_(std::move(inputs)),
        target_(target) {}

  Node withInputs(std::vector<Item*> inputs) const { return {source, std::move(inputs), target_}; }

  size_t inputCount() const { return inputs_.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input] != nullptr; }
  bool wants(size_t output) const {
    return output < source.outputs.size() && !source.outputs[output].empty();
  }

  const Item& item(size_t input) const;
  Value operator[](size_t input) const;
  OptionalValue optional(size_t input) const {
    return has(input) ? OptionalValue((*this)[input]) : std::nullopt;
  }
  std::vector<Value> all() const;
  /// The value of an element of a sequence.
  Value valueOf(const Item& element) const { return target_.valueOf(element, source.inputs[0]); }
  /// The input as a convolution's filters. A constant is stored with its channels last.
  Value filters(size_t input) const;
  /// The input's shape. Unlike `operator[]`, it adds nothing to the fusion.
  Shape shape(size_t input) const { return item(input).shape(); }
  int rank(size_t input) const { return static_cast<int>(shape(input).size()); }

  // These read an input whose elements must be known while importing. They throw NeedsElements or
  // NeedsSizes if only a call can tell them.
  Tensor constant(size_t input) const;
  Shape extents(size_t input) const;
  Extent extent(size_t input) const;
  Integers integers(size_t input) const;
  double real(size_t input) const;

  template <class T>
  std::optional<T> find(const std::string& name) const {
    const auto found = source.attributes.find(name);
    if (found == source.attributes.end()) return std::nullopt;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    throwUserError("its attribute '{}' has the wrong type", name);
  }

  template <class T>
  T required(const std::string& name) const {
    if (std::optional<T> value = find<T>(name)) return std::move(*value);
    throwUserError("it lacks the attribute '{}'", name);
  }

  int64_t integer(const std::string& name, int64_t otherwise) const {
    return find<int64_t>(name).value_or(otherwise);
  }
  bool flag(const std::string& name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  double real(const std::string& name, double otherwise) const {
    return find<double>(name).value_or(otherwise);
  }
  std::string text(const std::string& name, const std::string& otherwise) const {
    return find<std::string>(name).value_or(otherwise);
  }
  /// Refuses any other attribute, and any input from number `inputs` on. It is for the ops of
  /// com.microsoft, which gain such options without a new opset.
  void allowOnly(const std::set<std::string>& attributes, size_t inputs) const;
  /// A list that is the attribute `name` in early opsets, and the input `input` in later ones.
  std::optional<Integers> list(const std::string& name, size_t input) const;
  /// The same for a list that the op requires, and that may depend on named sizes.
  Shape extents(const std::string& name, size_t input) const;
  /// The attribute "axis" of the first input, counted from 0.
  int axis(int64_t otherwise) const;

  const SourceNode& source;
  const int64_t opset;
  FusionBuilder& builder;

 private:
  std::vector<Item*> inputs_;
  Target& target_;
};

/// The axis, counted from 0. Throws if a value of that rank has no such axis.
int axisOf(int64_t axis, int rank);
Axes axesOf(const Integers& axes, int rank);
/// The axes from `first` up to `end`, which is excluded.
Axes axesBetween(int first, int end);
Shape extentsBetween(const Value& x, int first, int end);
Shape joined(Shape a, const Shape& b);
/// A list, shaped so that it broadcasts along `axis` of a value of that rank.
Value along(const Value& list, int axis, int rank);
/// x in f32 if it is a narrower float, so that an op of several steps rounds once.
Value widened(const Value& x);
/// x in f64 if it is an integer, or else `widened(x)`. It is for an op whose steps have fractions.
Value asFloat(const Value& x);

/// Throws a UserError that says "not supported", which marks a limit of the importer and not a
/// fault of the model.
[[noreturn]] void throwUnsupported(const std::string& what);
void require(bool condition, const char* otherwise);

}  // namespace fusewright::onnx
