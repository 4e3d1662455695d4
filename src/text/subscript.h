// Python's subscripts of a tensor, as chains of views.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "text/term.h"

namespace fusewright::text {

/// One of the comma-separated parts of a subscript.
struct Index {
  enum class Kind : uint8_t {
    Item,   ///< `terms[0]`: a position, or None for a new axis.
    Slice,  ///< `terms[0]:terms[1]:terms[2]`, with None for a part that is left out.
    Ellipsis,
  };

  Kind kind = Kind::Item;
  std::vector<Term> terms;
  SourceLocation location;
};

Value indexTensor(FusionBuilder& builder, Value x, llvm::ArrayRef<Index> indices);

}  // namespace fusewright::text
