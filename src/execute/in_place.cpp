#include "execute/in_place.h"

#include "execute/product_memory.h"
#include "segment/seeds.h"

namespace fusewright {
namespace {

bool readsOnlyWhereItWrites(const IterationSpace& space, BufferId buffer) {
  const auto touches = [&](const Operation& access) {
    return access.isAccess() && space.buffers[access.buffer].id == buffer;
  };
  const Operation& store = *llvm::find_if(space.operations, [&](const Operation& access) {
    return access.kind == Operation::Kind::Store && touches(access);
  });
  // If the store lacks an axis, several threads read the element that one of them writes.
  return llvm::all_of(space.operations, [&](const Operation& load) {
    return &load == &store || !touches(load) ||
           (load.index == store.index && store.axes == space.allAxes());
  });
}

/// The outputs, of those written straight into inputs, that must not be.
std::vector<int> findUnsafe(const BoundGraph& bound, const Segmentation& segmentation,
                            llvm::ArrayRef<int> direct) {
  if (direct.empty()) return {};
  llvm::DenseMap<NodeId, size_t> writers;
  llvm::DenseMap<NodeId, size_t> last_readers;
  for (const auto& [number, segment] : llvm::enumerate(segmentation.segments)) {
    for (const NodeId result : segment.results) writers[result] = number;
    for (const NodeId input : inputsOf(bound, segment)) last_readers[input] = number;
  }
  std::vector<int> unsafe;
  for (const int number : direct) {
    const Output& output = bound.graph().outputs[number];
    const NodeId input = bound.graph().inputs[output.input].node;
    const auto reader = last_readers.find(input);
    NodeId first = output.node;
    while (bound.graph()[first].kind == NodeKind::Scatter) first = bound.graph()[first].operands[0];
    const size_t writer = writers.at(first);
    if (reader == last_readers.end() || reader->second < writer) continue;
    if (reader->second > writer || segmentation.segments[writer].isAttention(bound.graph()) ||
        !readsOnlyWhereItWrites(
            std::get<IterationSpace>(mapSegment(bound, segmentation.segments[writer])), input))
      unsafe.push_back(number);
  }
  return unsafe;
}

Segmentation cutProgram(const Program& program, BoundGraph& bound, const DeviceInfo& device) {
  for (NodeId id = program.graph.size() - 1; id >= 0; --id) {
    if (const Node& node = program.graph[id]; node.kind == NodeKind::Scatter)
      bound[node.operands[0]].storage = bound[id].storage;
  }
  return segmentGraph(bound, placeProducts(program, bound, device), device);
}

}  // namespace

Segmentation segmentProgram(const Program& program, BoundGraph& bound,
                            llvm::ArrayRef<ArgumentFacts> arguments, const DeviceInfo& device) {
  const Graph& graph = program.graph;
  std::vector<int> direct;
  for (const auto& [number, output] : llvm::enumerate(graph.outputs)) {
    if (output.kind == Output::Kind::InPlace && bound[output.node].numel > 0 &&
        !arguments[output.input].aliased)
      direct.push_back(static_cast<int>(number));
  }
  // The output and its write-back trade places: one is in the input, the other in the output's
  // buffer.
  const auto trade = [&](int number) {
    std::swap(bound[graph.outputs[number].node].storage,
              bound[program.write_backs[number]].storage);
  };
  for (const auto& [output, write_back] : llvm::zip_equal(graph.outputs, program.write_backs)) {
    if (write_back >= 0) bound[write_back].storage = bound[graph.inputs[output.input].node].storage;
  }
  llvm::for_each(direct, trade);

  // A new layout can change the cuts, so they are made again. `direct` only shrinks.
  Segmentation segmentation = cutProgram(program, bound, device);
  for (std::vector<int> unsafe; !(unsafe = findUnsafe(bound, segmentation, direct)).empty();) {
    llvm::for_each(unsafe, trade);
    llvm::erase_if(direct, [&](int number) { return llvm::is_contained(unsafe, number); });
    segmentation = cutProgram(program, bound, device);
  }

  for (const auto& [number, write_back] : llvm::enumerate(program.write_backs)) {
    if (write_back >= 0 && bound[write_back].numel > 0 &&
        !llvm::is_contained(direct, static_cast<int>(number)))
      segmentation.segments.push_back({{write_back}, {write_back}});
  }
  return segmentation;
}

}  // namespace fusewright
