#include <bit>
#include <unordered_map>

#include "llvm/ADT/DenseSet.h"
#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

llvm::hash_code hashBits(const Scalar& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return llvm::hash_value(*integer);
  const auto number = std::get<std::complex<double>>(castScalar(value, DType::C128));
  return llvm::hash_combine(std::bit_cast<uint64_t>(number.real()),
                            std::bit_cast<uint64_t>(number.imag()));
}

template <class Range>
llvm::hash_code hashAll(const Range& range) {
  return llvm::hash_combine_range(range.begin(), range.end());
}

size_t hashComputation(const Node& node) {
  return llvm::hash_combine(node.kind, node.dtype, hashAll(node.shape), hashAll(node.operands),
                            node.op, node.combiner, node.part, hashAll(node.axes), node.extent,
                            node.step, node.stream, node.call, hashBits(node.value));
}

bool sameComputation(const Node& a, const Node& b) {
  return a.kind == b.kind && a.dtype == b.dtype && a.shape == b.shape && a.operands == b.operands &&
         a.op == b.op && a.combiner == b.combiner && a.part == b.part && a.axes == b.axes &&
         a.extent == b.extent && a.step == b.step && a.stream == b.stream && a.slides == b.slides &&
         sameBits(a.value, b.value) && a.host_scalar == b.host_scalar && a.fault == b.fault &&
         a.message == b.message && a.groups == b.groups && a.matmul == b.matmul &&
         a.multiplied_in == b.multiplied_in && a.call == b.call && a.ordering == b.ordering &&
         a.accumulates == b.accumulates && a.in_range == b.in_range &&
         a.ends_kernel == b.ends_kernel;
}

class Merger {
 public:
  explicit Merger(const Graph& graph) : copier_(graph) {
    for (const Node& node : graph.nodes) {
      if (node.kind == NodeKind::Opaque)
        call_operands_.insert(node.operands.begin(), node.operands.end());
    }
  }

  void visit(NodeId id) {
    Node node = copier_.translated(id);
    // Two chains of contractions are two kernels, so they cannot share their first ones.
    if (node.kind == NodeKind::Input || isOwnCopy(id, node) || node.kind == NodeKind::Contract) {
      copier_.keep(id, std::move(node));
      return;
    }
    const size_t hash = hashComputation(node);
    const std::optional<NodeId> twin = findTwin(node, hash);
    if (!twin) {
      kept_by_hash_.emplace(hash, copier_.keep(id, std::move(node)));
      return;
    }
    copier_.redirect(id, *twin);
    if (copier_.kept(*twin).name.empty()) copier_.kept(*twin).name = node.name;
  }

  Graph finish() && { return std::move(copier_).finish(); }

 private:
  /// A clone of a host scalar only makes a tensor of it, unless a call gets its memory.
  bool isOwnCopy(NodeId id, const Node& node) {
    if (!node.isClone()) return false;
    return !copier_.kept(node.operands[0]).host_scalar || call_operands_.contains(id);
  }

  std::optional<NodeId> findTwin(const Node& node, size_t hash) {
    for (auto [entry, end] = kept_by_hash_.equal_range(hash); entry != end; ++entry) {
      if (sameComputation(copier_.kept(entry->second), node)) return entry->second;
    }
    return std::nullopt;
  }

  GraphCopier copier_;
  llvm::DenseSet<NodeId> call_operands_;
  std::unordered_multimap<size_t, NodeId> kept_by_hash_;
};

}  // namespace

Graph eliminateCommonSubexpressions(const Graph& graph) {
  Merger merger(graph);
  for (NodeId id = 0; id < graph.size(); ++id) merger.visit(id);
  return std::move(merger).finish();
}

}  // namespace fusewright
