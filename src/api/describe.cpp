// Describes tensors, fusions and devices.
#include "api/cpu_back_end.h"
#include "cuda/cublas.h"
#include "cuda/cuda_device.h"
#include "cuda/cudnn.h"
#include "cuda/nvrtc.h"
#include "ir/binding.h"
#include "ops/graph_builder.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/packing.h"
#include "support/shape.h"
#include "support/weight.h"
#include "text/evaluator.h"
#include "text/functions.h"

namespace fusewright {
namespace {

/// The element at a place in row-major order.
Scalar elementAt(const Tensor& tensor, int64_t place) {
  const int64_t offset = offsetOfPlace(tensor, place) * bytesOf(tensor.dtype());
  return loadScalar(static_cast<const char*>(tensor.data()) + offset, tensor.dtype());
}

std::string shortText(const Scalar& value) {
  if (const auto* real = std::get_if<double>(&value)) return fmt::format("{:.6g}", *real);
  if (const auto* z = std::get_if<std::complex<double>>(&value))
    return fmt::format("{:.6g}{:+.6g}j", z->real(), z->imag());
  return scalarText(value);
}

}  // namespace

std::string preview(const Tensor& tensor) {
  constexpr int64_t shown = 6;
  std::string text = typeText(tensor.dtype(), tensor.shape()) + " = [";
  const Tensor elements = unpacked(tensor);
  for (int64_t place = 0; place < std::min(shown, tensor.numel()); ++place)
    text += (place > 0 ? ", " : "") + shortText(elementAt(elements, place));
  return text + (tensor.numel() > shown ? ", ...]" : "]");
}

CallingFacts callingFactsOf(const Fusion& fusion) {
  CallingFacts facts{.draws_random_numbers = fusion.graph().random_streams > 0};
  for (const Input& input : fusion.graph().inputs)
    facts.input_dtypes.push_back(fusion.graph()[input.node].dtype);
  for (const Output& output : fusion.graph().outputs) {
    facts.written_inputs.push_back(output.kind == Output::Kind::InPlace ? output.input : -1);
    facts.viewed_inputs.push_back(output.kind == Output::Kind::View ? output.input : -1);
  }
  return facts;
}

void requireAtMost(FusionBuilder& builder, const Extent& left, const Extent& right,
                   const std::string& reason) {
  GraphBuilder::of(builder).require(left, Requirement::Relation::AtMost, right, reason);
}

Value sharedWeight(FusionBuilder& builder, const std::string& name, WeightRef weight) {
  Node node{.dtype = weight->dtype(),
            .shape = {weight->shape().begin(), weight->shape().end()},
            .name = name};
  return GraphBuilder::of(builder).addWeight(std::move(node), std::move(weight));
}

Tensor denseCopy(const Tensor& tensor) {
  return copyOf(tensor);
}

std::vector<std::string> sizeNamesOf(const Fusion& fusion) {
  return sizeNames(fusion.graph());
}

std::vector<std::string> sizeNamesOf(const Extent& extent) {
  std::vector<std::string> names;
  forEachSizeName(extent, [&](const std::string& name) { names.push_back(name); });
  return names;
}

Extent withSizes(const Extent& extent, const Sizes& sizes) {
  if (extent.constant()) return extent;
  return substituted(extent, [&](const std::string& name) {
    const auto found = sizes.find(name);
    return found == sizes.end() ? Extent::named(name) : Extent(found->second);
  });
}

Extent parseExtent(const std::string& text, const std::vector<std::string>& sizes) {
  FusionBuilder unused("extent");
  text::Evaluator evaluator(unused);
  for (const std::string& name : sizes) evaluator.define(name, {Extent::named(name)});
  return text::as<Extent>(evaluator.evaluate(text::parseExpression(text)));
}

bool accepts(const Fusion& fusion, const Sizes& sizes) try {
  bindSizes(fusion.graph(), sizes);
  return true;
} catch (const UserError&) {
  return false;
}

std::vector<std::pair<std::string, std::string>> describeFunctions() {
  std::vector<std::pair<std::string, std::string>> functions;
  for (const text::FunctionRow& row : text::functionTable())
    functions.emplace_back(row.signature, row.summary);
  return functions;
}

std::optional<std::string> whyNoGpu() {
  try {
    CudaDevice::get(0);
    return std::nullopt;
  } catch (const DeviceError& error) {
    return error.what();
  }
}

std::string describeDevices() {
  std::string text;
  const auto describe_one = [&](const std::string& name,
                                llvm::function_ref<std::string()> describe) {
    try {
      text += fmt::format("{:<11}{}\n", name, describe());
    } catch (const DeviceError& error) {
      text += fmt::format("{:<11}not available: {}\n", name, error.what());
    }
  };
  for (int index = 0; index < std::max(cudaDeviceCount(), 1); ++index) {
    describe_one(fmt::format("cuda:{}", index), [&] {
      const DeviceInfo& info = CudaDevice::get(index).info();
      const std::string clusters =
          info.max_cluster > 1 ? fmt::format(", clusters of up to {} blocks", info.max_cluster)
                               : "";
      return fmt::format("{}, {}, {} SMs, {} GB/s{}", info.name, info.archName(), info.sm_count,
                         info.dram_bytes_per_ns, clusters);
    });
  }
  describe_one("cpu", describeCpu);
  describe_one("reference", [] { return "the op-by-op evaluator, on the CPU"; });
  text += "\n";
  describe_one("driver", describeDriver);
  describe_one("NVRTC", describeNvrtc);
  describe_one("cuBLASLt", describeCublas);
  describe_one("cuDNN", describeCudnn);
  describe_one("oneDNN", describeOneDnn);
  describe_one("SLEEF", describeSleef);
  return text;
}

}  // namespace fusewright
