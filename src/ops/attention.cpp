// The attention composite. It is the written-out form, which the simplifier finds again.
#include "ops/attention.h"

#include <cmath>

#include "fusewright/attention_steps.h"
#include "ir/type_rules.h"
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

/// The extent of axis -`place`.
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

Value scaledScores(const Value& q, const Value& k, const OptionalValue& scale) {
  GraphBuilder& builder = GraphBuilder::of(q);
  if (scale) checkRankZero("the scale", *scale);
  const Value factor =
      scale ? builder.adopt(*scale) : rsqrt(builder.adopt(max(fromEnd(q, 1), 1)) * 1.0);
  if (categoryOf(factor.dtype()) > Category::Float)
    throwUserError("the scale must be a real number");
  return groupedProduct(q, transpose(k, -2, -1)) * cast(factor, q.dtype());
}

Value softCapped(const Value& scores, double cap) {
  if (!std::isfinite(cap) || cap <= 0)
    throwUserError("the soft cap is {}, but must be positive and finite", cap);
  return tanh(scores / cap) * cap;
}

Value masked(const Value& logits, const Value& given) {
  const Value mask = GraphBuilder::of(logits).adopt(given);
  if (mask.dtype() == DType::Bool) return where(broadcast(mask, logits.shape()), logits, -infinity);
  checkFloat("a mask that is no bool", mask);
  return logits + broadcast(cast(mask, logits.dtype()), logits.shape());
}

/// True where the key's position is at most the query's.
Value causalMask(const Value& q, const Value& k) {
  GraphBuilder& builder = GraphBuilder::of({q, k});
  const Value keys = builder.addIota(fromEnd(k, 2));
  return keys <= unsqueeze(builder.addIota(fromEnd(q, 2)), 1);
}

}  // namespace

void requireGroups(const Value& q, const Extent& heads, const Extent& groups) {
  GraphBuilder& builder = GraphBuilder::of(q);
  const char* problem = "the heads of the keys and of the values must divide those of the queries";
  builder.require(1, Relation::AtMost, groups, problem);
  builder.require(heads, Relation::Equal, heads / groups * groups, problem);
}

AttentionSteps attentionSteps(const Value& q, const Value& k, const Value& v,
                              const AttentionOptions& options) {
  checkOperands(q, k, v);
  const DType wide = computeTypeOf(q.dtype());
  const Value scores = scaledScores(cast(q, wide), cast(k, wide), options.scale);
  const Value capped = options.softcap ? softCapped(scores, *options.softcap) : scores;
  Value logits = capped;
  for (const Value& mask : options.masks) logits = masked(logits, mask);
  const Value weights = softmax(logits, -1);
  // With 16-bit weights, tensor cores can take the second product too.
  const DType factors = bitsOf(q.dtype()) == 16 ? q.dtype() : wide;
  const Value output = groupedProduct(cast(weights, factors), cast(v, factors));
  const Value max_logits = reduce(logits, Combiner::MaxSumExp, 0, {logits.rank() - 1});
  const Value sees_no_key = unsqueeze(max_logits == -infinity, -1);
  return {.scores = scores,
          .capped_scores = capped,
          .logits = logits,
          .weights = where(sees_no_key, 0, weights),
          .results = {.output = cast(where(sees_no_key, 0, output), q.dtype()),
                      .lse = logsumexp(logits, {-1}),
                      .max_logits = max_logits}};
}

std::pair<Value, Value> attentionWithLse(const Value& q, const Value& k, const Value& v,
                                         const OptionalValue& mask, bool causal,
                                         const OptionalValue& scale) {
  checkOperands(q, k, v);
  AttentionOptions options{.scale = scale};
  if (mask) options.masks.push_back(*mask);
  if (causal) options.masks.push_back(causalMask(q, k));
  const AttentionResults results = attentionSteps(q, k, v, options).results;
  return {results.output, results.lse};
}

Value attention(const Value& q, const Value& k, const Value& v, const OptionalValue& mask,
                bool causal, const OptionalValue& scale) {
  return attentionWithLse(q, k, v, mask, causal, scale).first;
}

}  // namespace fusewright
