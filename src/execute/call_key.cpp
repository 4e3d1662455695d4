#include "execute/call_key.h"

#include <bit>

#include "indexing/bound_graph.h"
#include "plan/argument_facts.h"

namespace fusewright {

CallKey::CallKey(const Graph& graph, const void* device, Place place,
                 llvm::ArrayRef<Argument> arguments, const RunOptions& options)
    : words_{reinterpret_cast<intptr_t>(device), options.batch_invariant ? 1 : 0,
             std::ssize(arguments), std::ssize(options.sizes)} {
  for (const auto& [name, size] : options.sizes) {
    words_.append({size, std::ssize(name)});
    words_.append(name.begin(), name.end());
  }
  for (const Argument& argument : arguments) {
    if (const auto* number = std::get_if<Scalar>(&argument)) {
      // The integers 0 and 1 are accepted for a bool and others are not, so their keys must differ.
      const auto* integer = std::get_if<int64_t>(number);
      const bool is_zero_or_one = integer != nullptr && (*integer == 0 || *integer == 1);
      // The kind is negative, so that it differs from the rank that a tensor's words start with.
      const int64_t kind = -1 - static_cast<int64_t>(number->index());
      words_.append({kind, is_zero_or_one});
      continue;
    }
    const auto& tensor = std::get<Tensor>(argument);
    const int log2_alignment =
        std::countr_zero(reinterpret_cast<uintptr_t>(tensor.data()) | max_access_bytes);
    words_.append({std::ssize(tensor.shape()), static_cast<int64_t>(tensor.dtype()), log2_alignment,
                   static_cast<int64_t>(tensor.place().kind), tensor.place().index});
    llvm::append_range(words_, tensor.shape());
    llvm::append_range(words_, tensor.strides());
  }
  std::optional<llvm::SmallBitVector> overlaps;
  for (const Output& output : graph.outputs) {
    if (output.kind != Output::Kind::InPlace || output.input >= std::ssize(arguments)) continue;
    if (!overlaps) overlaps = findOverlaps(arguments, place);
    words_.push_back(overlaps->test(output.input) ? 1 : 0);
  }
}

}  // namespace fusewright
