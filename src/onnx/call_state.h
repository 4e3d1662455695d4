// What one call of a model has computed so far, and how the importer sees that.
#pragma once

#include "fusewright/executable.h"
#include "onnx/item.h"

namespace fusewright::onnx {

/// A call of a stage's fusion.
struct StageCall {
  Executable executable;
  std::vector<Argument> arguments;
  Sizes sizes;
};

/// How and where a call's stages run.
struct Runner {
  std::function<std::vector<Tensor>(StageCall)> run;
  Place place;
  void* stream = nullptr;
};

/// The tensors and the named sizes of one run of a graph.
///
/// An extent or an integer that only the data can tell becomes a named size, so that one import
/// serves all its values. Two that are equal share their size, since ops will mostly require that.
/// Values below 2 stay constants, because ops give them meanings of their own: an extent of 1
/// broadcasts, 0 and -1 are special in the shape of a Reshape, and negative bounds count from the
/// end.
class CallState {
 public:
  CallState(const Runner& runner, Sizes sizes) : runner(runner), sizes(std::move(sizes)) {}

  /// The state for one trip of a loop. It has this state's sizes, and no tensors.
  CallState forTrip() const;

  /// Gives each lone named size in `declared` its actual extent, unless it has a value already.
  void bind(const Shape& declared, const std::vector<int64_t>& actual);
  /// Stores a tensor that no fusion made. The item has the extents of `expected` where they are
  /// right.
  Item receive(const std::string& name, const Tensor& tensor, const std::optional<Shape>& expected);
  /// The item that has the elements of a stored one. It waits for the stream.
  Item read(const Item& item, const NeedsElements& need);

  /// The elements of an item that is a tensor.
  Tensor tensorOf(const Item& item) const;
  /// The same, row-major and on the CPU. It waits for the stream.
  Tensor onHost(const Item& item) const { return onHost(tensorOf(item)); }
  Tensor onHost(const Tensor& tensor) const;

  const Runner& runner;
  std::map<std::string, Tensor> tensors;
  Sizes sizes;

 private:
  Extent extentFor(int64_t value);
  bool comesTo(const Extent& extent, int64_t value) const;

  /// The named size that stands for each value that was found in the data.
  std::map<int64_t, Extent> data_sizes_;
};

}  // namespace fusewright::onnx
