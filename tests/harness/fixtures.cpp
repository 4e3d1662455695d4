#include "harness/fixtures.h"

#include <filesystem>

#include "harness/test_device.h"
#include "support/dtype.h"
#include "support/packing.h"
#include "support/shape.h"
#include "tooling/tooling.h"

namespace fusewright {

Tensor tabulate(DType dtype, const Lengths& shape, const std::function<double(int64_t)>& element) {
  Tensor tensor = Tensor::empty(dtype, shape);
  for (int64_t i = 0; i < tensor.numel(); ++i)
    storeScalar(element(i), dtype, static_cast<char*>(tensor.data()) + i * bytesOf(dtype));
  return packed(tensor);
}

Tensor tensorOf(DType dtype, const std::vector<double>& elements) {
  return tabulate(dtype, {std::ssize(elements)}, [&](int64_t i) { return elements[i]; });
}

Tensor wholeNumbers(DType dtype, const Lengths& shape) {
  return tabulate(dtype, shape,
                  [](int64_t i) { return static_cast<double>(i * i % 1009 % 5 + 1); });
}

Tensor noise(DType dtype, const Lengths& shape) {
  return tabulate(dtype, shape, [](int64_t i) {
    return static_cast<double>((i + 17) * (i + 4099) % 8191 - 4095) / 1024.5;
  });
}

Tensor viewOf(const Tensor& base, const Lengths& shape, const Lengths& strides, int64_t offset) {
  return {static_cast<char*>(base.data()) + offset * bytesOf(base.dtype()),
          base.dtype(),
          shape,
          strides,
          base.place(),
          base.owner()};
}

std::vector<double> elementsOf(const Tensor& tensor) {
  const Tensor dense = Tensor::empty(tensor.dtype(), tensor.shape());
  copyElements(unpacked(tensor.place() == Place::cpu() ? tensor : download(tensor, testDevice())),
               dense);
  std::vector<double> elements;
  for (int64_t i = 0; i < dense.numel(); ++i) {
    const Scalar element =
        loadScalar(static_cast<char*>(dense.data()) + i * bytesOf(dense.dtype()), dense.dtype());
    elements.push_back(std::get<double>(castScalar(element, DType::F64)));
  }
  return elements;
}

Trial agreed(const std::string& text, std::vector<Argument> arguments, TrialOptions options) {
  Trial trial(parseFusion(text).graph(), std::move(arguments), std::move(options));
  EXPECT_EQ(trial.run(), std::nullopt) << text;
  return trial;
}

TrialOptions closely() {
  return {.matches = std::vector(100, Match::Close)};
}

Plan planOf(const Fusion& fusion, const Sizes& sizes, const DeviceInfo& device) {
  const Call call = describeCall(fusion, {.sizes = sizes});
  const Program program = programFor(fusion.graph(), device, call.arguments, call.sizes);
  return makePlan(program, bindArguments(program.graph, call.arguments, call.sizes),
                  factsOf(program.graph, call.arguments, Place::cpu()), device);
}

Plan planOf(const std::string& text) {
  return planOf(parseFusion(text));
}

std::vector<std::string> schedulersOf(const Plan& plan) {
  std::vector<std::string> names;
  for (const Step& step : plan.steps) names.emplace_back(step.scheduler);
  return names;
}

Fusion example(const std::string& name) {
  // A build that was copied to another machine is run from the root of a checkout there.
  const std::string relative = "examples/" + name + ".fuse";
  const std::string absolute = FUSEWRIGHT_SOURCE_DIR "/" + relative;
  return loadFusion(std::filesystem::exists(absolute) ? absolute : relative);
}

}  // namespace fusewright
