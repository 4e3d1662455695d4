// Attention over tokens that are picked from a cache. The picking is a gather, which joins the
// kernel.
#include <limits>

#include "fusewright/attention_steps.h"
#include "ops/attention.h"
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

void checkRank(std::string_view op, const Value& x, std::string_view what, int rank) {
  if (x.rank() != rank)
    throwUserError("{} needs {}, but {} has rank {}", op, what, labelOf(x), x.rank());
}

/// x as i64. Throws unless it is a tensor of integers of that rank.
Value checkedIntegers(std::string_view op, const Value& x, std::string_view what, int rank) {
  checkRank(op, x, what, rank);
  if (categoryOf(x.dtype()) != Category::Integer)
    throwUserError("{} needs integers for {}, but {} is {}", op, what, labelOf(x),
                   dtypeName(x.dtype()));
  return cast(x, DType::I64);
}

void requireEqual(const Value& a, int a_axis, const Value& b, int b_axis, std::string_view what) {
  GraphBuilder::of({a, b}).require(
      a.shape()[a_axis], Requirement::Relation::Equal, b.shape()[b_axis],
      fmt::format("{} and {} differ in their {}", labelOf(a), labelOf(b), what));
}

/// Checks the caches before they are gathered, while errors still have the user's names and shapes.
void checkCaches(std::string_view op, const Value& q, const Value& k, const Value& v,
                 std::string_view what, int rank) {
  for (const Value& cache : {k, v}) {
    checkRank(op, cache, what, rank);
    if (cache.dtype() != q.dtype())
      throwUserError(
          "{} needs one dtype, but {} is {} and {} is {}; cast the cache, which converts only the "
          "tokens that are read",
          op, labelOf(q), dtypeName(q.dtype()), labelOf(cache), dtypeName(cache.dtype()));
  }
  requireEqual(q, rank - 1, k, rank - 1, "head size");
  for (int axis = 0; axis < rank - 1; ++axis)
    requireEqual(k, axis, v, axis, fmt::format("axis {}", axis));
}

/// Gathers tokens from a cache. `index` is [batch, picks, ...], and counts along the first axis of
/// `cache` from 1. A 0 gives zeros without a load, so that nothing which is not picked can reach a
/// result. The result is [batch, heads, keys, size].
Value pick(const Value& cache, const Value& index, const Extent& keys) {
  const Value picks = flatten(index, 0, 1);
  Shape shape = cache.shape();
  shape[0] = picks.shape()[0];
  const Value picked = gather(pad(cache, 0, 1, 0), 0, broadcast(picks, shape));
  return transpose(reshape(picked, {index.shape()[0], keys, shape.end()[-2], shape.back()}), 1, 2);
}

/// x + 1, for x in [0, `end`). Any other x gives 0 and fails the call, as an index out of range
/// does. The error calls x `name`, and what it indexes `end_name`.
Value checkedPlusOne(const Value& x, const char* name, const Extent& end, const char* end_name) {
  GraphBuilder& builder = GraphBuilder::of(x);
  const Value counted = builder.addIota(end) + 1;
  builder.setName(builder.idOf(x), name);
  builder.setName(builder.idOf(counted), end_name);
  return reshape(indexSelect(counted, 0, flatten(x)), x.shape());
}

/// The page of each token of each sequence, as `pick` takes it: counted from 1, and 0 past the
/// sequence's length or before its last `reach` tokens. The shape is [batch, pages, page, 1, 1].
Value pagesOfTokens(const Value& table, const Value& lengths, const OptionalValue& reach,
                    const Value& cache) {
  const Extent batch = table.shape()[0];
  const Extent pages = table.shape()[1];
  const Extent page = cache.shape()[1];
  GraphBuilder& builder = GraphBuilder::of(table);
  builder.require(1, Requirement::Relation::AtMost, cache.shape()[0], "the cache must have a page");
  const Value length =
      checkedPlusOne(maximum(lengths, 0), "lengths", pages * page + 1, "block_table") - 1;
  const Value token = reshape(builder.addIota(pages * page), {pages, page, 1, 1});
  const Value end = reshape(length, {batch, 1, 1, 1, 1});
  const Value is_used = reach ? (token < end) & (token >= end - *reach) : token < end;
  const Value wanted = where(is_used, reshape(table, {batch, pages, 1, 1, 1}), 0);
  return where(is_used, checkedPlusOne(wanted, "block_table", cache.shape()[0], "k_cache"), 0);
}

/// The window as an i64 of at most `keys`, so that no difference with a position can overflow.
Value checkedWindow(GraphBuilder& builder, const Value& given, const Extent& keys) {
  const Value window = builder.adopt(given);
  checkRankZero("the window", window);
  if (categoryOf(window.dtype()) != Category::Integer)
    throwUserError("the window must be an integer, but is {}", dtypeName(window.dtype()));
  if (const std::optional<Scalar> constant = GraphBuilder::constantOf(window)) {
    const auto tokens = std::get<int64_t>(castScalar(*constant, DType::I64));
    if (tokens < 1)
      throwUserError("the window is {}, but must hold a token; leave it out to see all", tokens);
  }
  const Value wide = isHostScalar(window) ? window : cast(window, DType::I64);
  return minimum(maximum(wide, 0), keys);
}

/// Leaves each head's sink its share of the softmax. Axis 1 of `output` and of `lse` has the heads.
Value withSink(std::string_view op, const Value& q, const Value& output, const Value& lse,
               const Value& sink) {
  checkFloat("a sink", sink);
  checkRank(op, sink, "a sink [heads]", 1);
  requireEqual(q, 1, sink, 0, "heads");
  const Value share =
      where(lse == -infinity, 0, sigmoid(lse - withTrailingAxes(sink, lse.rank() - 2)));
  return cast(output * unsqueeze(share, -1), q.dtype());
}

}  // namespace

std::pair<Value, Value> pagedAttention(const Value& q, const Value& k_cache, const Value& v_cache,
                                       const Value& block_table, const Value& lengths, bool causal,
                                       const OptionalValue& scale) {
  return pagedAttention(q, k_cache, v_cache, block_table, lengths,
                        {.causal = causal, .scale = scale});
}

std::pair<Value, Value> pagedAttention(const Value& q, const Value& k_cache, const Value& v_cache,
                                       const Value& block_table, const Value& lengths,
                                       const PagedAttentionOptions& options) {
  const char* op = "paged_attention";
  checkRank(op, q, "queries [batch, heads, length, size]", 4);
  checkCaches(op, q, k_cache, v_cache, "caches [pages, page, heads, size]", 4);
  const Value table = checkedIntegers(op, block_table, "a block table [batch, pages]", 2);
  const Value counts = checkedIntegers(op, lengths, "lengths [batch]", 1);
  for (const Value& x : {block_table, lengths}) requireEqual(q, 0, x, 0, "batch");

  GraphBuilder& builder = GraphBuilder::of(q);
  const Extent keys = table.shape()[1] * k_cache.shape()[1];
  const Extent queries = q.shape()[2];
  const OptionalValue window =
      options.window ? OptionalValue(checkedWindow(builder, *options.window, keys)) : std::nullopt;
  const OptionalValue reach = window ? OptionalValue(*window + (queries - 1)) : std::nullopt;
  const Value index = pagesOfTokens(table, counts, reach, k_cache);

  const Value length = reshape(counts, {q.shape()[0], 1, 1, 1});
  // The position after each query's own token.
  const Value after_query =
      queries == 1 ? length : length + (unsqueeze(builder.addIota(queries), 1) - (queries - 1));
  const Value key = builder.addIota(keys);
  Value visible = key < (options.causal ? after_query : length);
  if (window) visible = visible & (key >= after_query - *window);

  const AttentionResults result =
      attentionSteps(q, pick(k_cache, index, keys), pick(v_cache, index, keys),
                     {.scale = options.scale, .softcap = options.softcap, .masks = {visible}})
          .results;
  if (!options.sink) return {result.output, result.lse};
  return {withSink(op, q, result.output, result.lse, *options.sink), result.lse};
}

AttentionResults sparseAttention(const Value& q, const Value& k, const Value& v,
                                 const Value& indices, const OptionalValue& lengths,
                                 const OptionalValue& sink, const OptionalValue& scale) {
  const char* op = "sparse_attention";
  checkRank(op, q, "queries [count, heads, size]", 3);
  checkCaches(op, q, k, v, "keys and values [tokens, heads, size]", 3);
  const Value wanted = checkedIntegers(op, indices, "indices [count, heads, picks]", 3);
  requireEqual(q, 0, indices, 0, "number of queries");
  requireEqual(k, 1, indices, 1, "heads");

  const Extent count = q.shape()[0];
  const Extent tokens = k.shape()[0];
  const Extent groups = k.shape()[1];
  const Extent picks = indices.shape()[2];
  Value visible = (wanted >= 0) & (wanted < tokens);
  if (lengths) {
    const Value counts = checkedIntegers(op, *lengths, "lengths [count]", 1);
    requireEqual(q, 0, *lengths, 0, "number of queries");
    visible = visible & (GraphBuilder::of(q).addIota(picks) < reshape(counts, {count, 1, 1}));
  }
  const Value index = unsqueeze(transpose(where(visible, wanted + 1, 0), 1, 2), -1);
  const Extent heads = q.shape()[1];
  requireGroups(q, heads, groups);
  const Value grouped_queries = unflatten(q, 1, {groups, heads / groups});
  const AttentionOptions options{.scale = scale, .masks = {unsqueeze(visible, 2)}};
  const AttentionResults result =
      attentionSteps(grouped_queries, pick(k, index, picks), pick(v, index, picks), options)
          .results;

  Value output = reshape(result.output, {count, heads, v.shape()[2]});
  const Value lse = reshape(result.lse, {count, heads});
  if (sink) output = withSink(op, q, output, lse, *sink);
  return {output, lse, reshape(result.max_logits, {count, heads})};
}

}  // namespace fusewright
