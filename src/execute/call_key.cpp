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
      // 0 and 1 pass for bools.
      const auto* integer = std::get_if<int64_t>(number);
      words_.append(
          {-1 - static_cast<int64_t>(number->index()), integer != nullptr && (*integer & ~1) == 0});
      continue;
    }
    const auto& tensor = std::get<Tensor>(argument);
    const int zeros =
        std::countr_zero(reinterpret_cast<uintptr_t>(tensor.data()) | max_access_bytes);
    words_.append({std::ssize(tensor.shape()), static_cast<int64_t>(tensor.dtype()), zeros,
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
