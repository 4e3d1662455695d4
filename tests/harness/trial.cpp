#include "harness/trial.h"

#include <cstring>

#include "execute/error_flags.h"
#include "harness/test_device.h"
#include "reference/evaluate.h"
#include "support/shape.h"

namespace fusewright {
namespace {

constexpr RandomState random_state{.seed = 0x1234567887654321, .offset = 0xfffffffe};

/// The same view of a copy of the bytes `from`.
Tensor rebased(const Tensor& view, const Tensor& from, const Tensor& to) {
  char* data = static_cast<char*>(to.data()) +
               (static_cast<char*>(view.data()) - static_cast<char*>(from.data()));
  return {data, view.dtype(), view.shape(), view.strides(), to.place(), to.owner()};
}

}  // namespace

DeviceInfo plannedDevice(const TrialOptions& options) {
  DeviceInfo device = testDevice().info();
  device.batch_invariant = options.batch_invariant;
  if (options.sm_count > 0 && !device.isCpu()) device.sm_count = options.sm_count;
  device.prefers_libraries = !options.products;
  device.specializes_always = options.specializes_always;
  if (options.products && device.arch == 90 && !device.isCpu()) {
    // The emulator has too little shared memory for wgmma or for wide heads, and sm_89 has no
    // wgmma.
    device.shared_bytes_per_sm = DeviceInfo().shared_bytes_per_sm;
    if (options.products == Products::MmaSync) device.arch = 89;
  }
  return device;
}

Trial::Trial(const Graph& graph, std::vector<Argument> arguments, TrialOptions options)
    : graph_(graph),
      arguments_(completeArguments(graph, arguments)),
      options_(std::move(options)),
      device_(plannedDevice(options_)) {
  program_ = std::make_unique<Program>(programFor(graph, device_, arguments_, options_.sizes));
  options_.matches.resize(graph.outputs.size(), Match::Exact);
  uploadArguments();
  Binding binding = bindArguments(program_->graph, on_device_, options_.sizes);
  Plan plan = planFor(binding);
  if (options_.sabotage) options_.sabotage(plan);
  loaded_ =
      std::make_unique<BoundCall>(*program_, std::move(plan), std::move(binding), testDevice());
}

Plan Trial::planFor(const Binding& binding) const {
  const Graph& graph = program_->graph;
  const std::vector<ArgumentFacts> facts = factsOf(graph, on_device_, testDevice().place());
  SizeClass size_class = program_->classifier.classOf(binding.sizes);
  if (options_.generalize) options_.generalize(size_class);
  if (options_.exact) size_class = {};
  const auto load = [](const Plan& plan) { testDevice().load(plan.launches()); };
  Plan plan =
      choosePlan(*program_, binding, facts, device_,
                 {.emit = load, .reschedule = options_.reschedule, .size_class = size_class});
  if (options_.generalize && !plan.algebra) throw TooGeneral();
  return plan;
}

void Trial::uploadArguments() {
  std::map<void*, std::pair<char*, char*>> spans;
  for (const Argument& argument : arguments_) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr) continue;
    char* data = static_cast<char*>(tensor->data());
    const ByteSpan span = byteSpanOf(*tensor);
    auto& [begin, end] = spans.try_emplace(tensor->owner().get(), data, data).first->second;
    begin = std::min(begin, data + span.begin);
    end = std::max(end, data + span.end);
  }
  for (const auto& [owner, span] : spans) {
    const Tensor bytes(span.first, DType::U8, {span.second - span.first}, {1});
    mirrors_.emplace(owner, Mirror{bytes, upload(bytes, testDevice())});
  }
  on_device_ = arguments_;
  for (Argument& argument : on_device_) {
    auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor == nullptr) continue;
    const Mirror& mirror = mirrors_.at(tensor->owner().get());
    *tensor = rebased(*tensor, mirror.on_host, mirror.on_device);
  }
}

std::optional<std::string> Trial::findStrayWrite(llvm::ArrayRef<Tensor> wanted) const {
  for (const auto& [owner, mirror] : mirrors_) {
    const Tensor bytes = download(mirror.on_device, testDevice());
    // In-place outputs are compared as numbers elsewhere.
    for (const auto& [output, tensor] : llvm::zip_equal(graph_.outputs, wanted)) {
      if (output.kind == Output::Kind::InPlace && tensor.owner().get() == owner)
        copyElements(tensor, rebased(tensor, mirror.on_host, bytes));
    }
    if (std::memcmp(bytes.data(), mirror.on_host.data(), bytes.numel()) != 0)
      return "a kernel wrote into an input";
  }
  return std::nullopt;
}

std::vector<std::optional<std::string>> Trial::differencesFrom(
    llvm::ArrayRef<Tensor> wanted) const {
  // A graph that has changed its inputs cannot be evaluated again.
  const bool is_repeatable = llvm::none_of(
      graph_.outputs, [](const Output& output) { return output.kind == Output::Kind::InPlace; });
  std::vector<Leeway> leeways;
  for (const auto& [want, match, usual] :
       llvm::zip_equal(wanted, options_.matches, leewayOf(program_->graph))) {
    Leeway& leeway = leeways.emplace_back();
    if (match == Match::Exact) continue;
    leeway.precision = want.dtype();
    leeway.allows_product_noise = usual.allows_product_noise && is_repeatable;
  }
  return differencesOf(outputs_, wanted, leeways, [&](const ProductVariant& variant) {
    const Binding binding = bindArguments(graph_, arguments_, options_.sizes);
    return evaluate(graph_, binding, arguments_, random_state, nullptr, AtFault::Continue, variant)
        .outputs;
  });
}

std::optional<std::string> Trial::run() {
  Device& device = testDevice();
  const std::shared_ptr<int32_t> flag =
      loaded_->checksIndices() ? device.allocateHostWords(error_flag_words) : nullptr;
  RunOptions run_options{.random = random_state};
  // An element that no thread writes must not find an earlier trial's answer.
  run_options.allocate = [&](int64_t bytes) {
    const Tensor garbage = Tensor::empty(DType::U8, {bytes});
    std::memset(garbage.data(), 0x7b, bytes);
    return upload(garbage, device).owner();
  };
  try {
    for (const Tensor& output : loaded_->run(on_device_, run_options, flag.get()))
      outputs_.push_back(download(output, device));
    device.synchronize(nullptr);
  } catch (const DeviceError& error) {
    return error.what();
  }

  const ReferenceResult wanted =
      evaluate(graph_, bindArguments(graph_, arguments_, options_.sizes), arguments_, random_state);
  const bool reports = flag && *flag != 0;
  if (reports && !wanted.fault) return "a kernel reports an index that is in range";
  if (!reports && wanted.fault) return "no kernel reports an index that is out of range";
  for (const auto& [output, got, want, difference] :
       llvm::zip_equal(graph_.outputs, outputs_, wanted.outputs, differencesFrom(wanted.outputs))) {
    if (difference) return fmt::format("'{}': {}", output.name, *difference);
    if (got.strides() != want.strides()) return fmt::format("'{}' has other strides", output.name);
  }
  return findStrayWrite(wanted.outputs);
}

}  // namespace fusewright
