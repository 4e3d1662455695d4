// Turns a graph into a fusion, as far as it can go without a call's data.
//
// Most models become one fusion. Where an op needs to know the elements of a value, as If does its
// condition, or runs outside any fusion, as a long Loop does, the import stops. What it has made so
// far is one *stage*. The rest is imported once a call has run that stage: see stages.h.
#pragma once

#include "onnx/item.h"
#include "onnx/source.h"

namespace fusewright::onnx {

using NodeRef = std::shared_ptr<const SourceNode>;

/// A graph's import at the point where a stage begins.
struct Frame {
  /// The frame at the start of the graph. The caller adds items for the graph's inputs.
  static Frame of(std::string name, const GraphRef& graph);
  /// The same frame, with these named sizes replaced by their values.
  Frame withSizes(const Sizes& sizes) const;

  /// The name of the fusions.
  std::string name;
  /// The nodes that are left, with the next one last.
  std::vector<NodeRef> pending;
  /// What is known of the values that they read. None is a value of a fusion.
  Items items;
  Names outputs;
  /// Whether the last fusion must return each output, in order. Otherwise it returns only those
  /// that it computes.
  bool returns_outputs = false;
  /// For each output that is written in place, the name of its input.
  std::map<std::string, std::string> written_inputs;
  /// The items that the next fusion takes as its first inputs, whether it reads them or not.
  Names parameters;
};

/// What a call must do between a stage and the next. If neither is set, the graph has ended.
struct Stop {
  /// Read the elements of a value.
  std::optional<NeedsElements> read;
  /// Run a Loop, or an op of the host.
  NodeRef node;
};

struct ImportedStage {
  /// If it has no `outputs`, it need not run, and only says what the sizes must meet.
  Fusion fusion;
  /// The names under which a call stores the fusion's inputs and outputs.
  Names inputs;
  Names outputs;
  Stop stop;
  Frame rest;
};

/// Throws NeedsSizes if an op needs the values of named sizes.
ImportedStage importStage(Frame frame);

}  // namespace fusewright::onnx
