// The attention composite. It is the written-out form, which the simplifier finds again.
#include "ops/attention.h"

#include "ir/type_rules.h"
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

Extent fromEnd(const Value& x, int place) {
  return x.shape()[x.rank() - place];
}

void checkOperands(const Value& q, const Value& k, const Value& v) {
  for (const Value& x : {q, k, v}) {
    checkFloat("attention", x);
    if (x.dtype() != q.dtype() || x.rank() != q.rank() || x.rank() < 2)
      throwUserError(
          "attention needs three tensors [..., heads, length, size] of one dtype and rank; {} "
          "does not fit",
          labelOf(x));
  }
  GraphBuilder& builder = GraphBuilder::of({q, k, v});
  builder.require(fromEnd(q, 1), Relation::Equal, fromEnd(k, 1),
                  fmt::format("{} and {} differ in their head size", labelOf(q), labelOf(k)));
  builder.require(fromEnd(k, 2), Relation::Equal, fromEnd(v, 2),
                  fmt::format("{} and {} differ in their length", labelOf(k), labelOf(v)));
}

/// `a` times `b`, where each head of b serves a group of a's.
Value groupedProduct(const Value& a, const Value& b) {
  if (a.rank() == 2 || fromEnd(a, 3) == fromEnd(b, 3)) return matmul(a, b);
  const Extent heads = fromEnd(b, 3);
  requireGroups(a, fromEnd(a, 3), heads);
  const Value product = matmul(unflatten(a, -3, {heads, fromEnd(a, 3) / heads}), unsqueeze(b, -3));
  Shape shape = product.shape();
  shape.erase(shape.end() - 3);
  shape.end()[-3] = fromEnd(a, 3);
  return reshape(product, shape);
}

Value logitsOf(const Value& q, const Value& k, const OptionalValue& mask, bool causal,
               const OptionalValue& scale) {
  GraphBuilder& builder = GraphBuilder::of(q);
  if (scale) checkRankZero("the scale", *scale);
  const Value factor =
      scale ? builder.adopt(*scale) : rsqrt(builder.adopt(max(fromEnd(q, 1), 1)) * 1.0);
  if (categoryOf(factor.dtype()) > Category::Float)
    throwUserError("the scale must be a real number");
  Value logits = groupedProduct(q, transpose(k, -2, -1)) * cast(factor, q.dtype());
  if (mask) {
    const Value given = builder.adopt(*mask);
    if (given.dtype() != DType::Bool) checkFloat("a mask that is no bool", given);
    logits = given.dtype() == DType::Bool
                 ? where(broadcast(given, logits.shape()), logits, -infinity)
                 : logits + broadcast(cast(given, q.dtype()), logits.shape());
  }
  if (!causal) return logits;
  return where(positionsUpTo(fromEnd(k, 2), q) <= unsqueeze(positionsUpTo(fromEnd(q, 2), q), 1),
               logits, -infinity);
}

}  // namespace

void requireGroups(const Value& q, const Extent& heads, const Extent& groups) {
  GraphBuilder& builder = GraphBuilder::of(q);
  const char* problem = "the heads of the keys and of the values must divide those of the queries";
  builder.require(1, Relation::AtMost, groups, problem);
  builder.require(heads, Relation::Equal, heads / groups * groups, problem);
}

Value positionsUpTo(const Extent& count, const Value& like) {
  return GraphBuilder::of(like).add(
      {.kind = NodeKind::Iota, .dtype = DType::I64, .shape = {count}});
}

AttentionResults attend(const Value& q, const Value& k, const Value& v, const OptionalValue& mask,
                        bool causal, const OptionalValue& scale) {
  checkOperands(q, k, v);
  const DType wide = computeTypeOf(q.dtype());
  const Value logits = logitsOf(cast(q, wide), cast(k, wide), mask, causal, scale);
  // With 16-bit weights, tensor cores can take the second product too.
  const DType factors = bitsOf(q.dtype()) == 16 ? q.dtype() : wide;
  const Value mixed = groupedProduct(cast(softmax(logits, -1), factors), cast(v, factors));
  const Value largest = reduce(logits, Combiner::MaxSumExp, 0, {logits.rank() - 1});
  return {cast(where(unsqueeze(largest == -infinity, -1), 0, mixed), q.dtype()),
          logsumexp(logits, {-1}), largest};
}

std::pair<Value, Value> attentionWithLse(const Value& q, const Value& k, const Value& v,
                                         const OptionalValue& mask, bool causal,
                                         const OptionalValue& scale) {
  const AttentionResults result = attend(q, k, v, mask, causal, scale);
  return {result.output, result.lse};
}

Value attention(const Value& q, const Value& k, const Value& v, const OptionalValue& mask,
                bool causal, const OptionalValue& scale) {
  return attend(q, k, v, mask, causal, scale).output;
}

}  // namespace fusewright
