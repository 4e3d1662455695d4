#include "api/given_outputs.h"

#include "api/call_arguments.h"
#include "fusewright/builder.h"
#include "plan/argument_facts.h"
#include "plan/program.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/fork_guard.h"
#include "support/shape.h"

namespace fusewright {
namespace {

/// For each given output, whether it may share memory with another or with one of the inputs.
/// Tensors whose elements interleave count as overlapping.
llvm::SmallBitVector findOverlappingOutputs(llvm::ArrayRef<std::optional<Tensor>> given,
                                            llvm::ArrayRef<Argument> inputs, Place place) {
  std::vector<Argument> all;
  // A scalar has no memory, and so stands for an output that is not given.
  for (const std::optional<Tensor>& output : given)
    all.push_back(output ? Argument(*output) : Argument(Scalar(false)));
  llvm::append_range(all, inputs);
  llvm::SmallBitVector overlaps = findOverlaps(all, place);
  overlaps.resize(given.size());
  return overlaps;
}

void checkGivenOutput(const Tensor& given, const Node& node, const Sizes& sizes, Place place) {
  std::vector<int64_t> shape;
  for (const Extent& extent : node.shape) shape.push_back(extent.evaluate(sizes));
  if (given.dtype() != node.dtype || given.shape() != shape)
    throwUserError("must be {}, but is {}", typeText(node.dtype, shape),
                   typeText(given.dtype(), given.shape()));
  if (given.place() != place)
    throwUserError("is on {}, but the call runs on {}", placeName(given.place()), placeName(place));
  if (isPacked(node.dtype)) throwUserError("cannot be given, since its dtype is packed");
  if (given.numel() == 0) return;
  if (given.data() == nullptr) throwUserError("has no data");
  if (mayOverlapItself(given.shape(), given.strides())) throwUserError("overlaps itself");
}

void checkGivenOutputs(const Graph& graph, const std::vector<Argument>& arguments,
                       const RunOptions& options) {
  const auto& given = options.outputs;
  if (given.size() > graph.outputs.size())
    throwUserError("tensors are given for {} outputs, but '{}' has {}", given.size(), graph.name,
                   graph.outputs.size());
  const Sizes sizes = sizesOfCall(graph, completeArguments(graph, arguments), options.sizes);
  const Place place = placeOfCall(arguments, options);
  const llvm::SmallBitVector overlaps = findOverlappingOutputs(given, {}, place);
  for (size_t number = 0; number < given.size(); ++number) {
    if (!given[number]) continue;
    const Output& output = graph.outputs[number];
    try {
      checkGivenOutput(*given[number], graph[output.node], sizes, place);
      if (output.kind != Output::Kind::Fresh)
        throwUserError("cannot be given, since that output lies in an input");
      if (!overlaps[number]) continue;
      for (size_t earlier = 0; earlier < number; ++earlier) {
        if (findOverlappingOutputs({given[earlier], given[number]}, {}, place).any())
          throwUserError("overlaps that for '{}'", graph.outputs[earlier].name);
      }
    } catch (const UserError& error) {
      throwUserError("the tensor for the output '{}' {}", output.name, error.what());
    }
  }
}

/// A fusion that copies its first input into its second, for tensors like this one.
Executable copierFor(const Tensor& like) {
  static ForkSafeMutex mutex;
  const std::scoped_lock lock(mutex);
  // It is never destroyed, since its kernels may belong to a GPU whose driver has ended by then.
  static auto& copiers = *new std::map<std::pair<DType, size_t>, Executable>;
  const std::pair key(like.dtype(), like.shape().size());
  if (const auto known = copiers.find(key); known != copiers.end()) return known->second;
  Shape shape;
  for (size_t axis = 0; axis < like.shape().size(); ++axis)
    shape.push_back(Extent::named(fmt::format("n{}", axis)));
  FusionBuilder builder("copy_output");
  const Value from = builder.tensor("from", like.dtype(), shape);
  builder.outputInPlace("copy", from, builder.tensor("to", like.dtype(), shape));
  return copiers.emplace(key, Executable(builder.build())).first->second;
}

}  // namespace

std::vector<Tensor> runWithGivenOutputs(
    const Fusion& fusion, const std::vector<Argument>& arguments, const RunOptions& options,
    const std::function<std::vector<Tensor>(const RunOptions&)>& run) {
  checkGivenOutputs(fusion.graph(), arguments, options);
  // No kernel may write into an input that a later one reads.
  RunOptions direct = options;
  const llvm::SmallBitVector overlaps =
      findOverlappingOutputs(options.outputs, arguments, placeOfCall(arguments, options));
  for (const unsigned number : overlaps.set_bits()) direct.outputs[number].reset();
  std::vector<Tensor> results = run(direct);
  for (auto [result, given] : llvm::zip(results, options.outputs)) {
    if (!given) continue;
    if (result.data() != given->data() && result.numel() > 0)
      copierFor(result).run({result, *given}, {.stream = options.stream});
    result = *given;
  }
  return results;
}

}  // namespace fusewright
