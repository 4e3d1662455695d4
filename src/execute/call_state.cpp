#include "execute/call_state.h"

#include "reference/evaluate.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

void evaluateOnHost(CallState& call) {
  for (const NodeId id : call.plan.host_nodes) {
    const Node& node = call.graph[id];
    llvm::SmallVector<Scalar, 3> operands;
    for (const NodeId operand : node.operands) operands.push_back(call.host_values.at(operand));
    Scalar& value = call.host_values[id];
    if (node.kind == NodeKind::Constant) value = node.value;
    if (node.kind == NodeKind::Size) value = node.extent.evaluate(call.plan.binding.sizes);
    if (node.kind == NodeKind::Elementwise) value = evaluateElement(call.graph, node, operands);
  }
}

}  // namespace

CallState::CallState(const Graph& graph, const Plan& plan, Device& device,
                     const RunOptions& options, std::vector<Argument> arguments)
    : graph(graph), plan(plan), device(device), options(options) {
  for (const auto& [input, argument] : llvm::zip_equal(graph.inputs, arguments)) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr)
      host_values[input.node] = std::get<Scalar>(argument);
    else if (llvm::binary_search(plan.host_nodes, input.node))
      host_values[input.node] = loadScalar(tensor->data(), tensor->dtype());
    else
      memory[input.node] = {tensor->owner(), tensor->data()};
  }
  arguments.clear();
  evaluateOnHost(*this);
}

std::shared_ptr<void> CallState::allocate(int64_t bytes) const {
  if (!options.allocate) return device.allocate(bytes, options.stream);
  std::shared_ptr<void> given = options.allocate(bytes);
  if (!given && bytes > 0)
    throw DeviceError(fmt::format("out of memory: the allocator has no {} bytes", bytes));
  if (reinterpret_cast<uintptr_t>(given.get()) % max_access_bytes != 0)
    throwUserError("the allocator must align memory to {} bytes", max_access_bytes);
  return given;
}

Tensor CallState::tensorOf(NodeId id) const {
  const Storage& storage = plan.storage[id];
  // No kernel has written an empty value.
  const auto buffer = memory.find(storage.buffer);
  const std::shared_ptr<void> owner = buffer != memory.end() ? buffer->second : allocate(0);
  const auto& shape = plan.binding.shapes[id];
  std::vector<int64_t> strides;
  for (const Quantity stride : storage.strides) strides.push_back(stride.value);
  return {owner.get(),        graph[id].dtype, {shape.begin(), shape.end()},
          std::move(strides), device.place(),  owner};
}

}  // namespace fusewright
