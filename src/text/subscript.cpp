#include "text/subscript.h"

#include <utility>

#include "text/located.h"

namespace fusewright::text {
namespace {

bool isNewAxis(const Index& index) {
  return index.kind == Index::Kind::Item && index.terms[0].get<Term::None>();
}

/// How many axes the indices leave to `...`, or to the end.
int countSkippedAxes(const Value& x, llvm::ArrayRef<Index> indices) {
  int taken = 0;
  bool has_ellipsis = false;
  for (const Index& index : indices) {
    const bool is_ellipsis = index.kind == Index::Kind::Ellipsis;
    if (is_ellipsis && has_ellipsis)
      throwAt(index.location, "a subscript can have only one '...'; write ':' for the other axes");
    has_ellipsis |= is_ellipsis;
    if (is_ellipsis || isNewAxis(index)) continue;
    ++taken;
    if (taken > x.rank())
      throwAt(index.location, "too many indices for a tensor of rank {}; remove this one",
              x.rank());
  }
  return x.rank() - taken;
}

Extent asPosition(const Term& index) {
  if (!index.get<Value>()) return as<Extent>(index);
  throwExpected(index, "an integer, a size or a slice",
                "to index with a tensor, use embedding(), index_select() or gather()");
}

Value sliceAxis(const Value& x, int axis, llvm::ArrayRef<Term> bounds) {
  const auto start = as<std::optional<Extent>>(bounds[0]);
  const auto stop = as<std::optional<Extent>>(bounds[1]);
  const auto step = as<std::optional<int64_t>>(bounds[2]);
  return slice(x, axis, start, stop, step.value_or(1));
}

}  // namespace

Value indexTensor(FusionBuilder& builder, Value x, llvm::ArrayRef<Index> indices) {
  const int skipped = countSkippedAxes(x, indices);
  int axis = 0;
  for (const Index& index : indices) {
    if (index.kind == Index::Kind::Ellipsis) {
      axis += skipped;
      continue;
    }
    x = buildAt(builder, index.location, [&] {
      if (index.kind == Index::Kind::Slice) return sliceAxis(x, axis++, index.terms);
      if (isNewAxis(index)) return unsqueeze(x, axis++);
      return fusewright::select(x, axis, asPosition(index.terms[0]));
    });
  }
  return x;
}

}  // namespace fusewright::text
