// Short ways to make tensors, plans and trials in a test.
#pragma once

#include <gmock/gmock.h>

#include "harness/trial.h"

namespace fusewright {

using Lengths = std::vector<int64_t>;

/// Row-major, with each element a function of its place.
Tensor tabulate(DType dtype, const Lengths& shape, const std::function<double(int64_t)>& element);
Tensor tensorOf(DType dtype, const std::vector<double>& elements);
/// Whole numbers in [1, 5], whose sums are exact in any order.
Tensor wholeNumbers(DType dtype, const Lengths& shape);
/// In (-4, 4).
Tensor noise(DType dtype, const Lengths& shape);
/// `offset` and `strides` count elements of `base`.
Tensor viewOf(const Tensor& base, const Lengths& shape, const Lengths& strides, int64_t offset = 0);

/// In row-major order, from the CPU or the test device.
std::vector<double> elementsOf(const Tensor& tensor);

/// Fails the test unless the test device agrees with the reference evaluator.
Trial agreed(const std::string& text, std::vector<Argument> arguments, TrialOptions options = {});
/// As TrialOptions, with every output compared within rounding.
TrialOptions closely();

/// For row-major, aligned tensors of the fusion's default sizes, or of `sizes`.
Plan planOf(const Fusion& fusion, const Sizes& sizes = {}, const DeviceInfo& device = {});
Plan planOf(const std::string& text);
std::vector<std::string> schedulersOf(const Plan& plan);

Fusion example(const std::string& name);

/// Matches a function that throws E, with `part` in its message.
template <class E>
auto throwsWith(const std::string& part) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(part));
}

}  // namespace fusewright
