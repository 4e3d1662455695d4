#include "fusewright/c_api.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "fusewright/executable.h"
#include "ir/graph.h"
#include "support/dtype.h"
#include "support/error.h"

struct FusewrightExecutable {
  fusewright::Executable loaded;
};

namespace fusewright {
namespace {

// Keeping the exception keeps its message alive, and needs no memory, which may have run out.
thread_local std::exception_ptr last_exception;
thread_local const char* last_message = "";

FusewrightStatus fail(FusewrightStatus status, const char* message) noexcept {
  last_exception = std::current_exception();
  last_message = message;
  return status;
}

template <class Action>
FusewrightStatus statusOf(Action action) noexcept {
  try {
    action();
    return FusewrightOk;
  } catch (const UserError& error) {
    return fail(FusewrightUserError, error.what());
  } catch (const DeviceError& error) {
    return fail(FusewrightDeviceError, error.what());
  } catch (const std::bad_alloc&) {
    return fail(FusewrightDeviceError, "out of memory");
  } catch (const std::exception& error) {
    return fail(FusewrightInternalError, error.what());
  } catch (...) {
    return fail(FusewrightInternalError, "an exception of unknown type");
  }
}

template <class T>
T* notNull(T* pointer, const char* name) {
  if (pointer == nullptr) throwUserError("'{}' is null", name);
  return pointer;
}

template <class T>
std::span<T> spanOf(T* items, size_t count, const char* name) {
  return {count == 0 ? items : notNull(items, name), count};
}

/// Copies the fields that this library knows. The caller's header may be older or newer, so its
/// struct may be shorter or longer.
FusewrightOptions knownFields(const FusewrightOptions* given) {
  FusewrightOptions known{};
  if (given == nullptr) return known;
  const size_t size = given->struct_size;
  if (size == 0 || size % sizeof(uint64_t) != 0)
    throwUserError("the options' struct_size is {}; set it to sizeof(FusewrightOptions)", size);
  const std::span bytes(reinterpret_cast<const char*>(given), size);
  const size_t shared = std::min(size, sizeof(known));
  if (std::ranges::any_of(bytes.subspan(shared), [](char byte) { return byte != 0; }))
    throwUserError("the options set a field that this version of fusewright lacks; update it");
  std::memcpy(&known, given, shared);
  return known;
}

std::shared_ptr<void> allocateWith(const FusewrightOptions& options, int64_t bytes) {
  void* data = options.allocate(options.context, static_cast<size_t>(bytes));
  if (data == nullptr) return nullptr;
  return {data, [release = options.release, context = options.context](void* memory) {
            if (release != nullptr) release(context, memory);
          }};
}

/// The result refers to `given`.
RunOptions runOptionsOf(const FusewrightOptions& given) {
  RunOptions options{.stream = given.stream,
                     .random = {.seed = given.seed},
                     .batch_invariant = given.batch_invariant != 0};
  for (const FusewrightSize& size : spanOf(given.sizes, given.size_count, "sizes"))
    options.sizes[notNull(size.name, "sizes[].name")] = size.value;
  if (given.device.device_type != DLDeviceType{})
    options.place = Tensor::fromDLPack({.device = given.device, .dtype = {kDLUInt, 8, 1}}).place();
  if (given.allocate != nullptr)
    options.allocate = [&given](int64_t bytes) { return allocateWith(given, bytes); };
  return options;
}

enum class Purpose : uint8_t { Prepare, Run };

Argument argumentOf(const DLTensor& given, const Node& input, Purpose purpose) try {
  Tensor tensor = Tensor::fromDLPack(given);
  if (!input.host_scalar || given.ndim > 0 || tensor.place() != Place::cpu()) return tensor;
  if (given.data != nullptr) return loadScalar(tensor.data(), tensor.dtype());
  if (purpose == Purpose::Run) throwUserError("it has no data");
  return castScalar(false, tensor.dtype());
} catch (const UserError& error) {
  throwUserError("argument '{}': {}", input.name, error.what());
}

std::vector<Argument> argumentsOf(const Graph& graph, std::span<const DLTensor> inputs,
                                  Purpose purpose) {
  if (inputs.size() > graph.inputs.size())
    throwUserError("too many inputs for {}: expected {}, but got {}", graph.name,
                   graph.inputs.size(), inputs.size());
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments.push_back(argumentOf(inputs[i], graph[graph.inputs[i].node], purpose));
  return arguments;
}

/// Keeps a tensor alive for the DLManagedTensor that points into it.
struct Exported {
  explicit Exported(Tensor output) : tensor(std::move(output)) {}

  Tensor tensor;
  DLManagedTensor managed{
      .dl_tensor = tensor.toDLPack(), .manager_ctx = this, .deleter = [](DLManagedTensor* self) {
        delete static_cast<Exported*>(self->manager_ctx);
      }};
};

/// Gives the caller all the outputs or, if an allocation fails, none.
void handOver(std::vector<Tensor> tensors, std::span<DLManagedTensor*> outputs) {
  llvm::SmallVector<std::unique_ptr<Exported>> exported;
  for (Tensor& tensor : tensors) exported.push_back(std::make_unique<Exported>(std::move(tensor)));
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = &exported[i].release()->managed;
}

}  // namespace
}  // namespace fusewright

using namespace fusewright;

FusewrightStatus fusewrightLoad(const char* path, FusewrightExecutable** executable) {
  return statusOf([&] {
    *notNull(executable, "executable") = nullptr;
    *executable = new FusewrightExecutable{Executable::load(notNull(path, "path"))};
  });
}

void fusewrightFree(FusewrightExecutable* executable) {
  delete executable;
}

size_t fusewrightOutputCount(const FusewrightExecutable* executable) {
  return executable == nullptr ? 0 : executable->loaded.fusion().graph().outputs.size();
}

FusewrightStatus fusewrightPrepare(const FusewrightExecutable* executable, const DLTensor* inputs,
                                   size_t input_count, const FusewrightOptions* options, int wait) {
  return statusOf([&] {
    const Graph& graph = notNull(executable, "executable")->loaded.fusion().graph();
    const FusewrightOptions known = knownFields(options);
    const std::shared_future<void> done = executable->loaded.prepare(
        argumentsOf(graph, spanOf(inputs, input_count, "inputs"), Purpose::Prepare),
        runOptionsOf(known));
    if (wait != 0) done.get();
  });
}

FusewrightStatus fusewrightRun(const FusewrightExecutable* executable, const DLTensor* inputs,
                               size_t input_count, DLManagedTensor** outputs, size_t output_count,
                               const FusewrightOptions* options) {
  return statusOf([&] {
    const std::span results = spanOf(outputs, output_count, "outputs");
    std::ranges::fill(results, nullptr);
    const Graph& graph = notNull(executable, "executable")->loaded.fusion().graph();
    if (output_count != graph.outputs.size())
      throwUserError("output_count must be {} for {}, but is {}", graph.outputs.size(), graph.name,
                     output_count);
    const FusewrightOptions known = knownFields(options);
    handOver(executable->loaded.run(
                 argumentsOf(graph, spanOf(inputs, input_count, "inputs"), Purpose::Run),
                 runOptionsOf(known)),
             results);
  });
}

const char* fusewrightLastError() {
  return last_message;
}
