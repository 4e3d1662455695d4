#include "execute/loaded_plan.h"

#include "ir/opaque.h"
#include "reference/evaluate.h"
#include "reference/views.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {

LoadedPlan::LoadedPlan(const Program& program, Plan plan, Device& device)
    : graph_(program.graph), plan_(std::move(plan)), device_(device) {
  std::vector<const Kernel*> kernels;
  for (const Step& step : plan_.steps) {
    kernels.push_back(&step.kernel);
    holders_.emplace_back(step.kernel);
    checks_indices_ |= llvm::any_of(step.kernel.parameters, [](const Parameter& parameter) {
      return parameter.kind == Parameter::Kind::ErrorFlag;
    });
  }
  kernels_ = device.load(kernels);
}

std::shared_ptr<void> LoadedPlan::allocate(int64_t bytes, const RunOptions& options) const {
  if (!options.allocate) return device_.allocate(bytes, options.stream);
  std::shared_ptr<void> memory = options.allocate(bytes);
  if (!memory && bytes > 0)
    throw DeviceError(fmt::format("out of memory: the allocator has no {} bytes", bytes));
  if (reinterpret_cast<uintptr_t>(memory.get()) % max_access_bytes != 0)
    throwUserError("the allocator must align memory to {} bytes", max_access_bytes);
  return memory;
}

std::vector<Tensor> LoadedPlan::makeOutputs(llvm::ArrayRef<Argument> arguments,
                                            const RunOptions& options) const {
  std::vector<Tensor> outputs;
  for (const auto& [output, strides] : llvm::zip_equal(graph_.outputs, plan_.output_strides)) {
    if (output.kind != Output::Kind::Fresh) {
      const auto& input = std::get<Tensor>(arguments[output.input]);
      outputs.push_back(output.kind == Output::Kind::View
                            ? viewOutput(graph_, plan_.binding, output, input)
                            : input);
      continue;
    }
    const auto& shape = plan_.binding.shapes[output.node];
    const DType dtype = graph_[output.node].dtype;
    const std::shared_ptr<void> memory = allocate(numelOf(shape) * bytesOf(dtype), options);
    outputs.emplace_back(memory.get(), dtype, std::vector(shape.begin(), shape.end()), strides,
                         device_.place(), memory);
  }
  return outputs;
}

llvm::DenseMap<NodeId, Scalar> LoadedPlan::evaluateOnHost(
    llvm::ArrayRef<Argument> arguments) const {
  llvm::DenseMap<NodeId, Scalar> values;
  for (const auto& [input, argument] : llvm::zip_equal(graph_.inputs, arguments)) {
    if (!llvm::binary_search(plan_.host_nodes, input.node)) continue;
    const auto* tensor = std::get_if<Tensor>(&argument);
    values[input.node] = tensor != nullptr ? loadScalar(tensor->data(), tensor->dtype())
                                           : std::get<Scalar>(argument);
  }
  for (const NodeId id : plan_.host_nodes) {
    const Node& node = graph_[id];
    llvm::SmallVector<Scalar, 3> operands;
    for (const NodeId operand : node.operands) operands.push_back(values.at(operand));
    if (node.kind == NodeKind::Constant) values[id] = node.value;
    if (node.kind == NodeKind::Size) values[id] = node.extent.evaluate(plan_.binding.sizes);
    if (node.kind == NodeKind::Elementwise) values[id] = evaluateElement(graph_, node, operands);
  }
  return values;
}

void LoadedPlan::runOpaque(const OpaqueStep& step, const RunOptions& options,
                           Memory& memory) const {
  std::vector<Tensor> operands;
  for (const NodeId id : graph_[step.call].operands) {
    const std::vector<int64_t> shape(plan_.binding.shapes[id].begin(),
                                     plan_.binding.shapes[id].end());
    // No kernel has written an empty operand.
    const std::shared_ptr<void> owner = memory.contains(id) ? memory.at(id) : allocate(0, options);
    operands.emplace_back(owner.get(), graph_[id].dtype, shape, stridesOf(Layout::RowMajor, shape),
                          device_.place(), owner);
  }
  const std::vector<Tensor> returned = callOpaque(graph_, step.call, options.call_opaque, operands);
  for (const NodeId id : step.results) {
    const Tensor result =
        checkedResult(graph_, id, plan_.binding.shapes[id], returned, device_.place());
    memory[id] = std::shared_ptr<void>(result.owner(), result.data());
  }
  for (const BufferId buffer : step.releases) memory.erase(buffer);
}

std::vector<Tensor> LoadedPlan::run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                                    int32_t* error_flag) const {
  std::vector<Tensor> outputs = makeOutputs(arguments, options);
  Memory memory;
  const auto borrow = [&](BufferId id, const Tensor& tensor) {
    memory[id] = {std::shared_ptr<void>(), tensor.data()};
  };
  for (const auto& [input, argument] : llvm::zip_equal(graph_.inputs, arguments)) {
    if (const auto* tensor = std::get_if<Tensor>(&argument)) borrow(input.node, *tensor);
  }
  for (const auto& [output, tensor] : llvm::zip_equal(graph_.outputs, outputs)) {
    if (output.kind == Output::Kind::Fresh) borrow(output.node, tensor);
  }

  const llvm::DenseMap<NodeId, Scalar> host_values = evaluateOnHost(arguments);
  const auto pointer = [&](BufferId id) { return memory.at(id).get(); };
  const auto host_value = [&](NodeId id) { return host_values.at(id); };
  const CallValues call{pointer, host_value, options.random, options.random_in_memory, error_flag};

  size_t next = 0;
  const auto launch_until = [&](size_t end) {
    for (; next < end; ++next) {
      const Step& step = plan_.steps[next];
      for (const auto& [buffer, bytes] : step.allocations)
        memory[buffer] = allocate(bytes, options);
      kernels_[next]->launch(step.kernel.blocks, step.kernel.threads, holders_[next].pack(call),
                             options.stream);
      for (const BufferId buffer : step.releases) memory.erase(buffer);
    }
  };
  for (const OpaqueStep& step : plan_.opaque_steps) {
    launch_until(step.after_steps);
    runOpaque(step, options, memory);
  }
  launch_until(plan_.steps.size());
  return outputs;
}

}  // namespace fusewright
