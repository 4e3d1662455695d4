#include "simplify/compose_writes.h"

#include "ir/writes.h"
#include "llvm/ADT/DenseMap.h"
#include "ops/graph_builder.h"
#include "simplify/view_chain.h"

namespace fusewright {
namespace {

/// The contents of an input after some writes. The versions of an input form a tree.
struct Version {
  /// The input itself, or the write that makes this version from its parent.
  NodeId node = 0;
  int parent = -1;
  /// The part of the tensor that the write may change.
  ViewChain written;
  /// Whether it is the version that the call leaves in the input, or an ancestor of that one.
  bool is_stored = false;
};

/// Says that a node's value is a view of a version.
struct Alias {
  int version = 0;
  ViewChain views;
};

/// Finds the nodes whose values are views of versions of the inputs that are written in place.
class AliasAnalysis {
 public:
  explicit AliasAnalysis(const Graph& graph) : graph_(graph) {
    for (const Output& output : graph.outputs) {
      if (output.kind != Output::Kind::InPlace) continue;
      const NodeId input = graph.inputs[output.input].node;
      aliases.try_emplace(input, addVersion({input, -1, ViewChain(graph[input].shape)}));
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (std::optional<Alias> alias = aliasFor(id)) aliases.try_emplace(id, std::move(*alias));
    }
    for (const Output& output : graph.outputs) {
      if (output.kind == Output::Kind::InPlace) markStored(output);
    }
  }

  std::vector<Version> versions;
  llvm::DenseMap<NodeId, Alias> aliases;

 private:
  const Alias* find(NodeId id) const {
    const auto found = aliases.find(id);
    return found != aliases.end() ? &found->second : nullptr;
  }

  Alias addVersion(const Version& version) {
    versions.push_back(version);
    return {static_cast<int>(versions.size()) - 1, version.written};
  }

  std::optional<Alias> aliasFor(NodeId id) {
    const Node& node = graph_[id];
    const Alias* operand =
        node.isWrite() || isWritableView(node) ? find(node.operands[0]) : nullptr;
    if (operand == nullptr) return std::nullopt;
    if (node.isView()) return Alias{operand->version, operand->views.then(node)};
    if (node.kind == NodeKind::Scatter) return addVersion({id, operand->version, operand->views});

    const Alias& target = *find(node.operands[1]);
    const Alias* source = find(node.operands[2]);
    if (source != nullptr && isUpdateOf(*source, target))
      return Alias{source->version, operand->views};
    // An Overwrite of every element is no partial write, and fuses better as an ordinary value.
    if (target.views.showsAll()) return std::nullopt;
    return Alias{addVersion({id, operand->version, target.views}).version, operand->views};
  }

  /// Whether `later` is the same view as `earlier`, after writes that all lie inside that view.
  /// Putting `later` in the place of `earlier` then gives the version that `later` is a view of.
  bool isUpdateOf(const Alias& later, const Alias& earlier) const {
    if (later.views != earlier.views) return false;
    for (int number = later.version; number != earlier.version; number = versions[number].parent) {
      if (versions[number].parent < 0 || !earlier.views.contains(versions[number].written))
        return false;
    }
    return true;
  }

  void markStored(const Output& output) {
    const Alias* result = find(output.node);
    if (result == nullptr || !result->views.empty()) return;
    llvm::SmallVector<Version*, 8> history;
    for (int number = result->version; number >= 0; number = versions[number].parent)
      history.push_back(&versions[number]);
    if (history.back()->node != graph_.inputs[output.input].node) return;
    for (Version* version : history) version->is_stored = true;
  }

  const Graph& graph_;
};

/// Puts the elements at every `step`th position from `first` on, among zeros.
Value spreadOut(const Value& x, int axis, const Extent& first, int64_t step, const Extent& extent) {
  const Value runs = pad(unsqueeze(x, axis + 1), axis + 1, 0, step - 1);
  return narrow(pad(flatten(runs, axis, axis + 1), axis, first, extent), axis, 0, extent);
}

/// x, with `replacement` in place of the elements that the Slice node shows of it.
Value withSlice(GraphBuilder& builder, const Value& x, const Node& slice,
                const Value& replacement) {
  const int axis = slice.axes[0];
  const Extent extent = x.shape()[axis];
  if (slice.shape[axis] == 1) {
    Shape column(x.rank() - axis, 1);
    column[0] = extent;
    const Value positions = builder.addIota(extent);
    return where(reshape(positions == slice.extent, column), replacement, x);
  }
  if (slice.step > 1) {
    const Value everywhere = broadcast(builder.addConstant(true, DType::Bool, false), slice.shape);
    return where(spreadOut(everywhere, axis, slice.extent, slice.step, extent),
                 spreadOut(replacement, axis, slice.extent, slice.step, extent), x);
  }
  const Extent end = slice.extent + slice.shape[axis];
  return cat({narrow(x, axis, 0, slice.extent), replacement, narrow(x, axis, end, extent - end)},
             axis);
}

/// x, with `replacement` in place of the elements that the view node shows of it.
Value withView(GraphBuilder& builder, const Value& x, const Node& view, const Value& replacement) {
  if (view.kind == NodeKind::Slice)
    return cast(withSlice(builder, x, view, replacement), x.dtype());
  if (view.kind == NodeKind::Reshape) return reshape(replacement, x.shape());
  if (view.kind == NodeKind::Flip) return flip(replacement, {view.axes.begin(), view.axes.end()});
  Axes inverse(view.axes.size());
  for (const auto& [axis, source] : llvm::enumerate(view.axes))
    inverse[source] = static_cast<int>(axis);
  return permute(replacement, inverse);
}

class Rewriter {
 public:
  explicit Rewriter(const Graph& graph)
      : graph_(graph),
        analysis_(graph),
        builder_(std::make_shared<GraphBuilder>(graph)),
        new_ids_(graph.size(), -1),
        version_ids_(analysis_.versions.size(), -1),
        members_(analysis_.versions.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const auto alias = analysis_.aliases.find(id);
      if (alias != analysis_.aliases.end()) members_[alias->second.version].push_back(id);
    }
  }

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (new_ids_[id] >= 0) continue;
      builder_->setLocation(graph_[id].location);
      const auto alias = analysis_.aliases.find(id);
      if (alias != analysis_.aliases.end() && analysis_.versions[alias->second.version].is_stored) {
        addVersion(alias->second.version);
      } else if (graph_[id].kind == NodeKind::Overwrite) {
        define(id, spellOut(graph_[id]));
      } else {
        define(id, copy(graph_[id]));
      }
    }
    return builder_->finish(new_ids_);
  }

 private:
  Value valueOf(NodeId id) const { return builder_->valueOf(new_ids_[id]); }

  void define(NodeId id, const Value& value) {
    new_ids_[id] = builder_->idOf(value);
    if (builder_->graph()[new_ids_[id]].name.empty())
      builder_->setName(new_ids_[id], graph_[id].name);
  }

  Value copy(const Node& node) const {
    std::vector<Value> operands;
    for (const NodeId id : node.operands) {
      const Value operand = valueOf(id);
      const bool needs_memory =
          node.kind == NodeKind::Opaque && !GraphBuilder::nodeOf(operand)->hasOwnMemory();
      operands.push_back(needs_memory ? clone(operand) : operand);
    }
    return builder_->add(node, operands);
  }

  /// Builds an Overwrite from a cat or a where, and the inverses of its views.
  Value spellOut(const Node& overwrite) const {
    Value replacement = valueOf(overwrite.operands[2]);
    const auto views = viewsOfWrite(graph_, overwrite);
    for (const NodeId view : llvm::reverse(views))
      replacement =
          withView(*builder_, valueOf(graph_[view].operands[0]), graph_[view], replacement);
    return replacement;
  }

  Value writeFor(const Version& version) const {
    Node write = graph_[version.node];
    const Value whole = builder_->valueOf(version_ids_[version.parent]);
    const Value view = version.written.appliedTo(whole);
    const Value source = valueOf(write.operands[2]);
    write.shape = whole.shape();
    if (write.kind == NodeKind::Overwrite) return builder_->add(write, {whole, view, source});
    std::vector<Value> operands{whole, valueOf(write.operands[1]), source};
    if (!version.written.empty()) operands.push_back(view);
    return builder_->add(write, operands);
  }

  /// Adds all the views of the version at once. If one is read after the next write, only that view
  /// then has to be saved, and not the whole tensor.
  void addVersion(int number) {
    const Version& version = analysis_.versions[number];
    const Value whole = version.parent < 0 ? copy(graph_[version.node]) : writeFor(version);
    version_ids_[number] = builder_->idOf(whole);
    for (const NodeId id : members_[number]) {
      builder_->setLocation(graph_[id].location);
      define(id, analysis_.aliases.at(id).views.appliedTo(whole));
    }
  }

  const Graph& graph_;
  AliasAnalysis analysis_;
  std::shared_ptr<GraphBuilder> builder_;
  std::vector<NodeId> new_ids_;
  /// For each stored version, its node in the new graph.
  std::vector<NodeId> version_ids_;
  /// For each version, the nodes that are views of it.
  std::vector<std::vector<NodeId>> members_;
};

}  // namespace

Graph composeWrites(const Graph& graph) {
  return Rewriter(graph).run();
}

}  // namespace fusewright
