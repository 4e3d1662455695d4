#include "execute/call_state.h"

#include <array>

#include "llvm/Support/MathExtras.h"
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

std::shared_ptr<void> checkedAllocation(std::shared_ptr<void> given, int64_t bytes) {
  if (!given && bytes > 0)
    throw DeviceError(fmt::format("out of memory: the allocator has no {} bytes", bytes));
  if (reinterpret_cast<uintptr_t>(given.get()) % max_access_bytes != 0)
    throwUserError("the allocator must align memory to {} bytes", max_access_bytes);
  return given;
}

/// The elements from a tensor's first to its last; 0 if it has none, or if any stride is negative.
int64_t forwardSpan(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides) {
  int64_t span = 1;
  for (const auto& [extent, stride] : llvm::zip_equal(shape, strides)) {
    if (extent == 0 || stride < 0) return 0;
    span += (extent - 1) * stride;
  }
  return span;
}

}  // namespace

void CallState::takeArguments(llvm::ArrayRef<Argument> arguments,
                              llvm::ArrayRef<NodeId> host_nodes) {
  for (const auto& [number, input] : llvm::enumerate(graph.inputs)) {
    if (number >= arguments.size()) {
      host_values[input.node] = input.default_value.value();
    } else if (const auto* given = std::get_if<Scalar>(&arguments[number])) {
      host_values[input.node] = castScalar(*given, graph[input.node].dtype);
    } else {
      const auto& tensor = std::get<Tensor>(arguments[number]);
      const bool is_passed_by_value = llvm::binary_search(host_nodes, input.node);
      if (is_passed_by_value)
        host_values[input.node] = loadScalar(tensor.data(), tensor.dtype());
      else
        memory[input.node] = {tensor.owner(), tensor.data()};
    }
  }
  evaluateOnHost(*this, host_nodes);
}

std::shared_ptr<void> allocateFor(const RunOptions& options, Device& device, int64_t bytes) {
  if (!options.allocate) return device.allocate(bytes, options.stream);
  return checkedAllocation(options.allocate(bytes), bytes);
}

std::shared_ptr<void> allocateResult(const RunOptions& options, Device& device, int64_t bytes,
                                     DType dtype, llvm::ArrayRef<int64_t> shape,
                                     llvm::ArrayRef<int64_t> strides) {
  if (!options.allocate_result || bytes == 0) return allocateFor(options, device, bytes);
  const DType element = isPacked(dtype) ? DType::U8 : dtype;
  if (element == dtype && forwardSpan(shape, strides) * bytesOf(dtype) == bytes)
    return checkedAllocation(options.allocate_result(dtype, shape, strides), bytes);
  // The tensor is packed, or is only a part of the block, so the host makes a flat one.
  const std::array flat_shape{llvm::divideCeilSigned(bytes, int64_t{bytesOf(element)})};
  const std::array unit_stride{int64_t{1}};
  return checkedAllocation(options.allocate_result(element, flat_shape, unit_stride), bytes);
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
