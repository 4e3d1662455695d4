#include "plan/in_place.h"

#include "ir/writes.h"
#include "llvm/ADT/DenseSet.h"
#include "plan/product_memory.h"
#include "plan/separate_checks.h"
#include "segment/seeds.h"

namespace fusewright {
namespace {

bool readsOnlyWhereItWrites(const IterationSpace& space, BufferId buffer) {
  // A main loop reads its operands in tiles, and not in the threads that store.
  if (space.hasContraction()) return false;
  const auto is_operand = [&](int number) { return space.buffers[number].id == buffer; };
  if (space.matmul && llvm::any_of(space.matmul->operandBuffers(), is_operand)) return false;
  const auto touches = [&](const Operation& access) {
    return access.isAccess() && space.buffers[access.buffer].id == buffer;
  };
  // If the store lacks an axis, several threads read the element that one of them writes.
  const auto is_written_here = [&](const Operation& load) {
    return llvm::any_of(space.operations, [&](const Operation& store) {
      return store.kind == Operation::Kind::Store && touches(store) && store.index == load.index &&
             store.axes == space.allAxes();
    });
  };
  return llvm::all_of(space.operations, [&](const Operation& load) {
    return load.kind != Operation::Kind::Load || !touches(load) || is_written_here(load);
  });
}

/// `direct` lists the outputs that are written straight into their inputs. Returns those for which
/// that is unsafe. `last_failure` is the last segment that may end the call with a fault.
std::vector<int> findUnsafe(const BoundGraph& bound, const Segmentation& segmentation,
                            llvm::ArrayRef<int> direct, size_t last_failure,
                            const DeviceInfo& device) {
  if (direct.empty()) return {};
  const Graph& graph = bound.graph();
  llvm::DenseMap<NodeId, size_t> writers;
  llvm::DenseMap<NodeId, size_t> last_readers;
  for (const auto& [number, segment] : llvm::enumerate(segmentation.segments)) {
    for (const NodeId result : segment.results) writers[result] = number;
    for (const NodeId input : inputsOf(bound, segment)) last_readers[input] = number;
  }
  const auto is_safe = [&](const Output& output) {
    const NodeId input = graph.inputs[output.input].node;
    const NodeId first = beforeWrites(graph, output.node);
    // resolveWriteHazards has already saved every old value that must outlive these writes.
    if (first != output.node && graph[first].operands[0] == input) return true;
    const size_t writer = writers.at(first);
    if (writer < last_failure) return false;
    const auto reader = last_readers.find(input);
    if (reader == last_readers.end() || reader->second < writer) return true;
    if (reader->second != writer) return false;
    const auto answer = scheduleSegment(bound, segmentation.segments[writer], device);
    const auto* scheduled = std::get_if<ScheduledSpace>(&answer);
    return scheduled != nullptr && !scheduled->runtime.product &&
           readsOnlyWhereItWrites(scheduled->space, input);
  };
  std::vector<int> unsafe;
  llvm::copy_if(direct, std::back_inserter(unsafe),
                [&](int number) { return !is_safe(graph.outputs[number]); });
  return unsafe;
}

/// On a CPU a call stops at the first kernel that faults, and must leave its inputs unchanged. So
/// all checks run before any in-place output is written.
bool checksBeforeChanges(const Program& program, const DeviceInfo& device) {
  return device.isCpu() && llvm::any_of(program.write_backs, [](NodeId id) { return id >= 0; });
}

struct CutProgram {
  Segmentation segmentation;
  /// No input may change before this segment, which is the last check. It is 0 if inputs may change
  /// at any time.
  size_t last_check = 0;
};

CutProgram cutProgram(const Program& program, BoundGraph& bound, const DeviceInfo& device) {
  for (NodeId id = program.graph.size() - 1; id >= 0; --id) {
    if (const Node& node = program.graph[id]; node.isWrite())
      bound[node.operands[0]].storage = bound[id].storage;
  }
  std::vector<NodeId> stored = placeProducts(program, bound, device);
  const bool checks_first = checksBeforeChanges(program, device);
  const std::vector<SeparateCheck> checks =
      chooseSeparateChecks(bound, program.checks, program.stored, checks_first);
  llvm::DenseSet<NodeId> check_nodes;
  for (const SeparateCheck& separate : checks) check_nodes.insert(separate.check);
  llvm::append_range(stored, check_nodes);

  CutProgram cut{segmentGraph(bound, stored, device, checks)};
  for (const auto& [number, segment] : llvm::enumerate(cut.segmentation.segments)) {
    if (checks_first && check_nodes.contains(segment.nodes.back())) cut.last_check = number;
  }
  return cut;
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
  // Of an output and its write-back, one lies in the input and the other in a buffer. An output is
  // direct while it is the one in the input, and this switches between the two cases.
  const auto trade = [&](int number) {
    std::swap(bound[graph.outputs[number].node].storage,
              bound[program.write_backs[number]].storage);
  };
  for (const auto& [output, write_back] : llvm::zip_equal(graph.outputs, program.write_backs)) {
    if (write_back >= 0) bound[write_back].storage = bound[graph.inputs[output.input].node].storage;
  }
  llvm::for_each(direct, trade);

  // Moving an output changes its layout, and so perhaps the segments, which are therefore made
  // again. The loop ends, since `direct` only shrinks.
  CutProgram cut = cutProgram(program, bound, device);
  while (true) {
    const std::vector<int> unsafe =
        findUnsafe(bound, cut.segmentation, direct, cut.last_check, device);
    if (unsafe.empty()) break;
    llvm::for_each(unsafe, trade);
    llvm::erase_if(direct, [&](int number) { return llvm::is_contained(unsafe, number); });
    cut = cutProgram(program, bound, device);
  }
  Segmentation segmentation = std::move(cut.segmentation);

  for (const auto& [number, write_back] : llvm::enumerate(program.write_backs)) {
    if (write_back >= 0 && bound[write_back].numel > 0 &&
        !llvm::is_contained(direct, static_cast<int>(number)))
      segmentation.segments.push_back({{write_back}, {write_back}});
  }
  return segmentation;
}

}  // namespace fusewright
