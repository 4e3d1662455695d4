// What the front ends ask of a fusion and of the machine, beyond the public API. The library
// exports these, but the header is not installed and may change.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusewright/executable.h"

namespace fusewright {

class FusionBuilder;
class Value;
class Weight;

/// Makes a condition on the sizes one that each call checks. `reason` says what is wrong otherwise.
FUSEWRIGHT_API void requireAtMost(FusionBuilder& builder, const Extent& left, const Extent& right,
                                  const std::string& reason);
/// As FusionBuilder::weight, for a weight that other fusions may have too.
FUSEWRIGHT_API Value sharedWeight(FusionBuilder& builder, const std::string& name,
                                  std::shared_ptr<const Weight> weight);
/// The elements of a CPU tensor, row-major and in new memory.
FUSEWRIGHT_API Tensor denseCopy(const Tensor& tensor);
/// The type and the first few elements of a CPU tensor.
FUSEWRIGHT_API std::string preview(const Tensor& tensor);

/// What a host language needs to know to call a fusion.
struct CallingFacts {
  std::vector<DType> input_dtypes;
  /// For each output, the input that it is written into, or -1.
  std::vector<int> written_inputs;
  /// For each output, the input that it is a view of, or -1.
  std::vector<int> viewed_inputs;
  bool draws_random_numbers = false;
};
FUSEWRIGHT_API CallingFacts callingFactsOf(const Fusion& fusion);

/// The named sizes that the fusion, or the extent, depends on.
FUSEWRIGHT_API std::vector<std::string> sizeNamesOf(const Fusion& fusion);
FUSEWRIGHT_API std::vector<std::string> sizeNamesOf(const Extent& extent);
/// The extent with those of its named sizes that `sizes` has replaced by their values.
FUSEWRIGHT_API Extent withSizes(const Extent& extent, const Sizes& sizes);
/// Parses arithmetic on whole numbers and on these named sizes, as a shape in .fuse text has it.
FUSEWRIGHT_API Extent parseExtent(const std::string& text, const std::vector<std::string>& sizes);
/// Whether the sizes meet all that the fusion requires of them. None of its sizes may be missing.
FUSEWRIGHT_API bool accepts(const Fusion& fusion, const Sizes& sizes);

/// The signature and the summary of each function that .fuse text can call.
FUSEWRIGHT_API std::vector<std::pair<std::string, std::string>> describeFunctions();

/// Why fusions cannot run on a GPU here, if they cannot.
FUSEWRIGHT_API std::optional<std::string> whyNoGpu();
/// In a build without the CPU back end, the reference evaluator runs the calls on the CPU.
FUSEWRIGHT_API bool hasCpuBackEnd();
/// A line for each GPU, and one each for the CPU, the reference evaluator and each library.
FUSEWRIGHT_API std::string describeDevices();

}  // namespace fusewright
