// Scatters that accumulate. The node takes only f32, f64, i32 and i64, and has no mean.
#include "fusewright/scatters.h"

#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/indexed.h"
#include "ops/operands.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

Combiner combinerOf(ScatterReduction reduction) {
  switch (reduction) {
    case ScatterReduction::Prod: return Combiner::Prod;
    case ScatterReduction::Amax: return Combiner::Max;
    case ScatterReduction::Amin: return Combiner::Min;
    default: return Combiner::Sum;
  }
}

DType scatteredType(DType dtype) {
  if (isNarrowFloat(dtype)) return DType::F32;
  return bitsOf(dtype) < 32 ? DType::I32 : dtype;
}

/// How many elements each element of x receives. It has one number for all the positions along an
/// axis along which the index repeats.
Value receivedCounts(const Value& x, int axis, Value index) {
  Shape shape = x.shape();
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || index.shape()[other] != shape[other] || !isRepeatedAlong(index, other))
      continue;
    shape[other] = min(shape[other], 1);
    index = narrow(index, other, 0, shape[other]);
  }
  const Value zeros = broadcast(castToTensor(GraphBuilder::of(x), 0, DType::I64), shape);
  return broadcast(scatterWith(zeros, axis, index, 1, Combiner::Sum), x.shape());
}

}  // namespace

Value scatterReduce(const Value& x, int axis, const Value& index, const Value& source,
                    ScatterReduction reduction, bool include_self) {
  GraphBuilder& builder = GraphBuilder::of({x, index, source});
  const Value terms = castToTensor(builder, source, x.dtype());
  const Combiner combiner = combinerOf(reduction);
  if (isComplex(x.dtype())) {
    if (combiner != Combiner::Sum) throwNotForComplex("a scatter's product, maximum or minimum");
    const Value real_part =
        scatterReduce(real(x), axis, index, real(terms), reduction, include_self);
    return complex(real_part,
                   scatterReduce(imag(x), axis, index, imag(terms), reduction, include_self));
  }

  axis = checkedAxis(x, axis);
  const DType dtype = scatteredType(x.dtype());
  const Value old = cast(x, dtype);
  const Value identity(identityOf(combiner, 0, dtype));
  const Value start =
      include_self ? old : broadcast(castToTensor(builder, identity, dtype), x.shape());
  Value result = scatterWith(start, axis, index, cast(terms, dtype), combiner);
  if (include_self && reduction != ScatterReduction::Mean) return cast(result, x.dtype());

  const Value received = receivedCounts(x, axis, builder.adopt(index));
  if (reduction == ScatterReduction::Mean) {
    const Value count = cast(include_self ? received + 1 : maximum(received, 1), dtype);
    // As in PyTorch, a sum of narrow integers wraps before it is divided.
    result = categoryOf(dtype) == Category::Float
                 ? result / count
                 : floorDivide(cast(cast(result, x.dtype()), dtype), count);
  }
  return cast(where(received > 0, result, old), x.dtype());
}

Value indexReduce(const Value& x, int axis, const Value& index, const Value& source,
                  ScatterReduction reduction, bool include_self) {
  return scatterReduce(x, axis, spreadIndex("index_reduce", x, axis, index), source, reduction,
                       include_self);
}

}  // namespace fusewright
