#include "execute/bound_call.h"

#include <cstdlib>

#include "execute/checker.h"
#include "execute/profiler_range.h"
#include "ir/faults.h"
#include "ir/opaque.h"
#include "ir/weight.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Alignment.h"
#include "plan/arena.h"
#include "reference/views.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

std::shared_ptr<void> alignedPart(const std::shared_ptr<void>& memory) {
  return {memory,
          reinterpret_cast<void*>(llvm::alignAddr(memory.get(), llvm::Align(arena_alignment)))};
}

/// For each buffer that the caller or an opaque call gets to see, one value that lies in it.
llvm::SmallDenseMap<BufferId, NodeId, 4> resultsByBuffer(const Graph& graph,
                                                         const LaunchPlan& launch_plan) {
  llvm::SmallDenseMap<BufferId, NodeId, 4> results;
  const auto add = [&](NodeId id) { results.try_emplace(launch_plan.layouts.at(id).buffer, id); };
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::Fresh) add(output.node);
  }
  for (const LaunchPlan::Action& action : launch_plan.actions) {
    if (action.launch || graph[action.call].isProduct()) continue;
    for (const NodeId operand : graph[action.call].operands) add(operand);
  }
  return results;
}

/// The name of the first value that the action allocates and that has one, or else "".
std::string nameOfResult(const Graph& graph, const LaunchPlan::Action& action) {
  for (const auto& [buffer, bytes] : action.allocations) {
    if (buffer < graph.size() && !graph[buffer].name.empty()) return graph[buffer].name;
  }
  return "";
}

}  // namespace

BoundCall::BoundCall(std::shared_ptr<const LoadedPlan> loaded, Binding binding)
    : loaded_(std::move(loaded)), binding_(std::move(binding)) {
  const LaunchPlan& launch_plan = loaded_->launch_plan;
  const Sizes units = inUnits(binding_.sizes, launch_plan.ranges);
  const auto results = resultsByBuffer(graph(), launch_plan);
  for (const LaunchPlan::Action& action : launch_plan.actions) {
    for (const auto& [buffer, bytes] : action.allocations) {
      Block& block = blocks_.emplace_back(Block{.bytes = bytes.evaluate(units)});
      if (const auto found = results.find(buffer); found != results.end())
        block.result = found->second;
    }
    if (!action.launch) continue;
    launches_.push_back(
        {gridFor(*action.launch, units), KernelArgumentHolder(action.launch->fields, units)});
  }
  for (const auto& [id, layout] : launch_plan.layouts) locations_[id] = locationFor(layout, units);
  loadProducts();
  if (usesArena(graph())) layOutArena(units);
  checks_indices_ = launch_plan.checksIndices();
  always_checks_ = llvm::StringRef(std::getenv("FUSEWRIGHT_CHECK")) == "1";
}

void BoundCall::loadProducts() {
  const auto operand = [&](NodeId id) {
    return Product::Operand{llvm::ArrayRef(binding_.shapes[id]), locations_.at(id).strides};
  };
  for (const auto& [number, action] : llvm::enumerate(loaded_->launch_plan.actions)) {
    if (action.launch || !graph()[action.call].isProduct()) continue;
    const Node& node = graph()[action.call];
    const Location& b = locations_.at(node.operands[1]);
    const Weight* weight = weightAt(graph(), b.buffer);
    std::shared_ptr<LoadedProduct> library = loaded_->productFor(
        action.call, {node, operand(node.operands[0]), operand(node.operands[1]),
                      operand(action.call), weight, b.offset});
    const int64_t bytes = library->workspaceBytes();
    const Block workspace{.bytes = bytes > 0 ? bytes + arena_alignment : 0};
    const bool holds_b = weight != nullptr && loaded_->device.info().isCpu();
    products_.push_back({std::move(library), opName(node), number, workspace, holds_b});
  }
}

void BoundCall::layOutArena(const Sizes& units) {
  const std::map<BufferId, Lifetime> intermediates = lifetimesIn(loaded_->launch_plan, units);
  std::vector<Lifetime> lifetimes;
  std::vector<Block*> members;
  Block* block = blocks_.data();
  for (const LaunchPlan::Action& action : loaded_->launch_plan.actions) {
    for (const auto& [buffer, formula] : action.allocations) {
      if (const auto found = intermediates.find(buffer); found != intermediates.end()) {
        lifetimes.push_back(found->second);
        members.push_back(block);
      }
      ++block;
    }
  }
  for (ProductCall& product : products_) {
    lifetimes.push_back({product.workspace.bytes, product.action, product.action});
    members.push_back(&product.workspace);
  }
  const Arena arena(lifetimes);
  for (const auto& [member, offset] : llvm::zip_equal(members, arena.offsets))
    member->arena_offset = offset;
  arena_bytes_ = arena.bytes > 0 ? arena.bytes + arena_alignment : 0;
}

std::vector<int64_t> BoundCall::blockBytes() const {
  std::vector<int64_t> bytes{arena_bytes_};
  for (const Block& block : blocks_) {
    if (!block.arena_offset) bytes.push_back(block.bytes);
  }
  return bytes;
}

const Tensor* BoundCall::givenMemoryFor(const Block& block, const RunOptions& options) const {
  for (const auto& [output, given] : llvm::zip(graph().outputs, options.outputs)) {
    if (!given || output.node != block.result) continue;
    const Location& location = locations_.at(output.node);
    const auto same_stride = [](const auto& axis) {
      const auto& [extent, given_stride, stride] = axis;
      return extent == 1 || given_stride == stride;
    };
    const bool fits =
        location.offset == 0 && given->numel() * bytesOf(given->dtype()) == block.bytes &&
        reinterpret_cast<uintptr_t>(given->data()) % max_access_bytes == 0 &&
        llvm::all_of(llvm::zip_equal(given->shape(), given->strides(), location.strides),
                     same_stride);
    return fits ? &*given : nullptr;
  }
  return nullptr;
}

std::shared_ptr<void> BoundCall::memoryOf(const Block& block, const CallState& call) const {
  if (block.arena_offset)
    return {call.arena, static_cast<char*>(call.arena.get()) + *block.arena_offset};
  if (!block.result) return call.allocate(block.bytes);
  if (const Tensor* given = givenMemoryFor(block, call.options)) return memoryOfTensor(*given);
  return allocateResult(call.options, call.device, block.bytes, graph()[*block.result].dtype,
                        binding_.shapes[*block.result], locations_.at(*block.result).strides);
}

Tensor BoundCall::tensorOf(NodeId id, const CallState& call) const {
  return call.tensorOf(id, locations_.at(id));
}

void BoundCall::runProduct(NodeId id, const ProductCall& product, const CallState& call) const {
  const auto address = [&](NodeId value) { return call.addressOf(value, locations_.at(value)); };
  const auto& operands = call.graph[id].operands;
  const std::shared_ptr<void> workspace =
      product.workspace.bytes > 0 ? alignedPart(memoryOf(product.workspace, call)) : nullptr;
  const ProductMemory memory{address(operands[0]), product.holds_b ? nullptr : address(operands[1]),
                             operands.size() > 2 ? address(operands[2]) : nullptr, address(id),
                             workspace.get()};
  const ProfilerRange range(call.graph[id].name);
  launch(call, product.name, product.action,
         [&] { product.library->run(memory, call.options.stream); });
}

void BoundCall::launch(const CallState& call, const std::string& name, size_t action,
                       llvm::function_ref<void()> enqueue) const {
  const ObservedKernel observed(call.observer, name);
  if (call.timer == nullptr) return enqueue();
  const std::string result = nameOfResult(graph(), loaded_->launch_plan.actions[action]);
  call.timer->launches_.push_back(
      {{profilerName(name), result}, call.device.timed(enqueue, call.options.stream)});
}

void BoundCall::runOpaque(const LaunchPlan::Action& action, CallState& call) const {
  std::vector<Tensor> operands;
  for (const NodeId id : call.graph[action.call].operands) operands.push_back(tensorOf(id, call));
  const std::vector<Tensor> returned =
      callOpaque(call.graph, action.call, call.options.call_opaque, operands);
  for (const NodeId id : action.results) {
    const Tensor result =
        checkedResult(call.graph, id, binding_.shapes[id], returned, call.device.place());
    call.memory[id] = std::shared_ptr<void>(result.owner(), result.data());
  }
}

void BoundCall::runActions(CallState& call, int32_t* error_flag) const {
  const RunOptions& options = call.options;
  int32_t fault = 0;
  if (error_flag == nullptr) error_flag = &fault;
  const auto pointer = [&](BufferId id) { return call.memory.at(id).get(); };
  const auto host_value = [&](NodeId id) { return call.host_values.at(id); };
  const CallValues values{pointer, host_value, options.random, options.random_in_memory,
                          error_flag};
  std::optional<Checker> checker;
  if (wouldCheck(options)) checker.emplace(call, plan());

  KernelArgumentHolder::Bytes arguments;
  auto block = blocks_.begin();
  auto product = products_.begin();
  size_t launches = 0;
  for (const auto& [number, action] : llvm::enumerate(loaded_->launch_plan.actions)) {
    for (const auto& [buffer, formula] : action.allocations)
      call.memory[buffer] = memoryOf(*block++, call);
    const bool is_opaque = !action.launch && !call.graph[action.call].isProduct();
    if (checker) checker->before(plan().actions[number]);
    if (action.launch) {
      const ProfilerRange range(action.launch->name);
      launches_[launches].holder.pack(values, arguments);
      launch(call, action.launch->name, number, [&] {
        loaded_->kernels[launches]->launch(launches_[launches].grid, arguments, options.stream);
      });
      ++launches;
      if (fault != 0) throwFault(call.graph, fault - 1);
    } else if (is_opaque) {
      runOpaque(action, call);
    } else {
      runProduct(action.call, *product++, call);
    }
    if (checker) checker->after(plan().actions[number]);
    for (const BufferId buffer : action.releases) call.memory.erase(buffer);
  }
  if (!checker) return;
  checker->checkRewrites();
  checked_ = true;
}

std::vector<Tensor> BoundCall::run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                                   int32_t* error_flag, std::vector<Argument>* spent) const {
  const ProfilerRange range(graph().name);
  llvm::SmallVector<Tensor, 4> in_inputs;
  for (const Output& output : graph().outputs) {
    if (output.kind == Output::Kind::Fresh) continue;
    const auto& input = std::get<Tensor>(arguments[output.input]);
    in_inputs.push_back(
        output.kind == Output::Kind::View ? viewOutput(graph(), binding_, output, input) : input);
  }
  CallState call(graph(), binding_, loaded_->device, options);
  call.takeArguments(arguments, loaded_->launch_plan.host_nodes);
  if (spent != nullptr) spent->clear();
  for (const auto& [input, memory] : llvm::zip_equal(graph().weights, loaded_->weights)) {
    const bool is_only_for_check = !memory && wouldCheck(options);
    call.memory[input.node] = is_only_for_check ? memoryOfTensor(input.weight->elements()) : memory;
  }
  // Events in a capture cannot be read.
  if (KernelTimer* timer = KernelTimer::current();
      timer != nullptr && !call.device.isBeingCaptured(options.stream))
    call.timer = timer;
  if (arena_bytes_ > 0) call.arena = alignedPart(call.allocate(arena_bytes_));
  runActions(call, error_flag);

  std::vector<Tensor> outputs;
  outputs.reserve(graph().outputs.size());
  auto* in_input = in_inputs.begin();
  for (const Output& output : graph().outputs) {
    const bool is_fresh = output.kind == Output::Kind::Fresh;
    outputs.push_back(is_fresh ? tensorOf(output.node, call) : std::move(*in_input++));
  }
  return outputs;
}

}  // namespace fusewright
