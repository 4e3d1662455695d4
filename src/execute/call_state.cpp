#include "execute/call_state.h"

#include "reference/evaluate.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

void evaluateOnHost(CallState& call, llvm::ArrayRef<NodeId> host_nodes) {
  for (const NodeId id : host_nodes) {
    const Node& node = call.graph[id];
    llvm::SmallVector<Scalar, 3> operands;
    for (const NodeId operand : node.operands) operands.push_back(call.host_values.at(operand));
    Scalar& value = call.host_values[id];
    if (node.kind == NodeKind::Constant) value = node.value;
    if (node.kind == NodeKind::Size) value = node.extent.evaluate(call.binding.sizes);
    if (node.kind == NodeKind::Elementwise) value = evaluateElement(call.graph, node, operands);
  }
}

}  // namespace

void CallState::takeArguments(llvm::ArrayRef<Argument> arguments,
                              llvm::ArrayRef<NodeId> host_nodes) {
  for (const auto& [number, input] : llvm::enumerate(graph.inputs)) {
    if (number >= arguments.size())
      host_values[input.node] = input.default_value.value();
    else if (const auto* given = std::get_if<Scalar>(&arguments[number]))
      host_values[input.node] = castScalar(*given, graph[input.node].dtype);
    else if (const auto& tensor = std::get<Tensor>(arguments[number]);
             llvm::binary_search(host_nodes, input.node))
      host_values[input.node] = loadScalar(tensor.data(), tensor.dtype());
    else
      memory[input.node] = {tensor.owner(), tensor.data()};
  }
  evaluateOnHost(*this, host_nodes);
}

std::shared_ptr<void> allocateFor(const RunOptions& options, Device& device, int64_t bytes) {
  if (!options.allocate) return device.allocate(bytes, options.stream);
  std::shared_ptr<void> given = options.allocate(bytes);
  if (!given && bytes > 0)
    throw DeviceError(fmt::format("out of memory: the allocator has no {} bytes", bytes));
  if (reinterpret_cast<uintptr_t>(given.get()) % max_access_bytes != 0)
    throwUserError("the allocator must align memory to {} bytes", max_access_bytes);
  return given;
}

void* CallState::addressOf(NodeId id, const Location& location) const {
  return static_cast<char*>(memory.at(location.buffer).get()) +
         location.offset * bytesOf(graph[id].dtype);
}

Tensor CallState::tensorOf(NodeId id, const Location& location) const {
  // No kernel has written an empty value.
  const auto found = memory.find(location.buffer);
  const std::shared_ptr<void> owner = found != memory.end() ? found->second : allocate(0);
  void* data = found != memory.end() ? addressOf(id, location) : owner.get();
  const auto& shape = binding.shapes[id];
  return {data, graph[id].dtype, {shape.begin(), shape.end()}, location.strides, device.place(),
          owner};
}

}  // namespace fusewright
