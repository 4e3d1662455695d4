#include "fusewright/c_api.h"

#include <deque>

#include "api/c_support.h"
#include "fusewright/kernel_timer.h"
#include "ir/graph.h"
#include "support/dtype.h"

namespace fusewright {

/// A TensorInfo, with the memory that its FusewrightTensorInfo points into.
class DescribedTensor {
 public:
  explicit DescribedTensor(const TensorInfo& info) : info_(info) {
    for (const Extent& extent : info.shape.value_or(std::vector<Extent>())) {
      extents_.push_back(extent.constant().value_or(-1));
      texts_.push_back(extent.str());
    }
    for (const std::string& text : texts_) text_pointers_.push_back(text.c_str());
  }
  // A copy would point into the original.
  DescribedTensor(const DescribedTensor&) = delete;

  FusewrightTensorInfo view() const {
    DLDataType dtype =
        info_.dtype ? Tensor(nullptr, *info_.dtype, {}, {}).toDLPack().dtype : DLDataType{};
    if (info_.is_unsigned) dtype.code = kDLUInt;
    return {.name = info_.name.c_str(),
            .dtype = dtype,
            .ndim = info_.shape ? static_cast<int32_t>(extents_.size()) : -1,
            .shape = extents_.data(),
            .extents = text_pointers_.data()};
  }

 private:
  TensorInfo info_;
  std::vector<int64_t> extents_;
  std::vector<std::string> texts_;
  std::vector<const char*> text_pointers_;
};

}  // namespace fusewright

struct FusewrightExecutable {
  fusewright::Callable loaded;
  std::deque<fusewright::DescribedTensor> inputs{loaded.inputs.begin(), loaded.inputs.end()};
  std::deque<fusewright::DescribedTensor> outputs{loaded.outputs.begin(), loaded.outputs.end()};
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

Callable callableOf(const Executable& executable) {
  const Fusion& fusion = executable.fusion();
  Callable callable{
      .name = fusion.name(), .inputs = inputsOf(fusion), .outputs = outputsOf(fusion)};
  for (const Input& input : fusion.graph().inputs)
    callable.takes_number.push_back(fusion.graph()[input.node].host_scalar);
  callable.run = [executable](std::vector<Argument> arguments, const RunOptions& options) {
    return executable.run(std::move(arguments), options);
  };
  callable.prepare = std::bind_front(&Executable::prepare, executable);
  return callable;
}

/// `role` is "input" or "output".
void describeTensor(const std::deque<DescribedTensor>& tensors, const char* role, size_t number,
                    FusewrightTensorInfo* info) {
  if (number >= tensors.size())
    throwUserError("there is no {} {}, since there are {}", role, number, tensors.size());
  *notNull(info, "info") = tensors[number].view();
}

std::shared_ptr<void> allocateWith(const FusewrightOptions& options, int64_t bytes) {
  void* data = options.allocate(options.context, static_cast<size_t>(bytes));
  if (data == nullptr) return nullptr;
  return {data, [release = options.release, context = options.context](void* memory) {
            if (release != nullptr) release(context, memory);
          }};
}

/// A model takes its wider unsigned tensors as signed ones.
Tensor tensorFor(const TensorInfo& declared, DLTensor given) {
  if (declared.is_unsigned && given.dtype.code == kDLUInt) given.dtype.code = kDLInt;
  return Tensor::fromDLPack(given);
}

/// The result refers to `given`.
RunOptions runOptionsOf(const Callable& callable, const FusewrightOptions& given) {
  RunOptions options{.stream = given.stream,
                     .random = {.seed = given.seed},
                     .batch_invariant = given.batch_invariant != 0};
  for (const FusewrightSize& size : spanOf(given.sizes, given.size_count, "sizes"))
    options.sizes[notNull(size.name, "sizes[].name")] = size.value;
  if (given.device.device_type != DLDeviceType{})
    options.place = Tensor::fromDLPack({.device = given.device, .dtype = {kDLUInt, 8, 1}}).place();
  if (given.into_count > callable.outputs.size())
    throwUserError("into_count is {}, but {} has {} outputs", given.into_count, callable.name,
                   callable.outputs.size());
  for (const auto& [into, declared] :
       llvm::zip(spanOf(given.into, given.into_count, "into"), callable.outputs))
    options.outputs.push_back(into.data != nullptr ? std::optional(tensorFor(declared, into))
                                                   : std::nullopt);
  if (given.allocate != nullptr)
    options.allocate = [&given](int64_t bytes) { return allocateWith(given, bytes); };
  return options;
}

enum class Purpose : uint8_t { Prepare, Run };

Argument argumentOf(const DLTensor& given, const Callable& callable, size_t input,
                    Purpose purpose) try {
  Tensor tensor = tensorFor(callable.inputs[input], given);
  if (!callable.takes_number[input] || given.ndim > 0 || tensor.place() != Place::cpu())
    return tensor;
  if (given.data != nullptr) return loadScalar(tensor.data(), tensor.dtype());
  if (purpose == Purpose::Run) throwUserError("it has no data");
  return castScalar(false, tensor.dtype());
} catch (const UserError& error) {
  throwUserError("argument '{}': {}", callable.inputs[input].name, error.what());
}

std::vector<Argument> argumentsOf(const Callable& callable, std::span<const DLTensor> inputs,
                                  Purpose purpose) {
  if (inputs.size() > callable.inputs.size())
    throwUserError("too many inputs for {}: expected {}, but got {}", callable.name,
                   callable.inputs.size(), inputs.size());
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments.push_back(argumentOf(inputs[i], callable, i, purpose));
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

FusewrightStatus loadForC(FusewrightExecutable** executable,
                          const std::function<Callable()>& load) {
  return statusOf([&] {
    *notNull(executable, "executable") = nullptr;
    *executable = new FusewrightExecutable{load()};
  });
}

}  // namespace fusewright

using namespace fusewright;

FusewrightStatus fusewrightLoad(const char* path, FusewrightExecutable** executable) {
  return loadForC(executable, [&] { return callableOf(Executable::load(notNull(path, "path"))); });
}

void fusewrightFree(FusewrightExecutable* executable) {
  delete executable;
}

size_t fusewrightOutputCount(const FusewrightExecutable* executable) {
  return executable == nullptr ? 0 : executable->outputs.size();
}

size_t fusewrightInputCount(const FusewrightExecutable* executable) {
  return executable == nullptr ? 0 : executable->inputs.size();
}

FusewrightStatus fusewrightDescribeInput(const FusewrightExecutable* executable, size_t number,
                                         FusewrightTensorInfo* info) {
  return statusOf(
      [&] { describeTensor(notNull(executable, "executable")->inputs, "input", number, info); });
}

FusewrightStatus fusewrightDescribeOutput(const FusewrightExecutable* executable, size_t number,
                                          FusewrightTensorInfo* info) {
  return statusOf(
      [&] { describeTensor(notNull(executable, "executable")->outputs, "output", number, info); });
}

FusewrightStatus fusewrightPrepare(const FusewrightExecutable* executable, const DLTensor* inputs,
                                   size_t input_count, const FusewrightOptions* options, int wait) {
  return statusOf([&] {
    const Callable& callable = notNull(executable, "executable")->loaded;
    const FusewrightOptions known = knownFields(options, "FusewrightOptions");
    const std::shared_future<void> done = callable.prepare(
        argumentsOf(callable, spanOf(inputs, input_count, "inputs"), Purpose::Prepare),
        runOptionsOf(callable, known));
    if (wait != 0) done.get();
  });
}

FusewrightStatus fusewrightRun(const FusewrightExecutable* executable, const DLTensor* inputs,
                               size_t input_count, DLManagedTensor** outputs, size_t output_count,
                               const FusewrightOptions* options) {
  return statusOf([&] {
    const std::span results = spanOf(outputs, output_count, "outputs");
    std::ranges::fill(results, nullptr);
    const Callable& callable = notNull(executable, "executable")->loaded;
    if (output_count != callable.outputs.size())
      throwUserError("output_count must be {} for {}, but is {}", callable.outputs.size(),
                     callable.name, output_count);
    const FusewrightOptions known = knownFields(options, "FusewrightOptions");
    std::optional<KernelTimer> timer;
    if (known.on_kernel_time != nullptr) timer.emplace();
    std::vector<Tensor> tensors =
        callable.run(argumentsOf(callable, spanOf(inputs, input_count, "inputs"), Purpose::Run),
                     runOptionsOf(callable, known));
    for (const KernelTime& kernel : timer ? timer->times() : std::vector<KernelTime>())
      known.on_kernel_time(known.context, kernel.name.c_str(), kernel.result.c_str(),
                           kernel.microseconds);
    handOver(std::move(tensors), results);
    for (auto [result, declared] : llvm::zip_equal(results, callable.outputs)) {
      if (declared.is_unsigned) result->dl_tensor.dtype.code = kDLUInt;
    }
  });
}

const char* fusewrightLastError() {
  return last_message;
}
