// The ops of com.microsoft for attention. Each makes its heads and masks, and calls the one
// composite.
#include "fusewright/attention_steps.h"
#include "onnx/cache_in_place.h"
#include "onnx/heads.h"
#include "onnx/ops.h"

namespace fusewright::onnx {
namespace {

/// The queries, keys and values, each as [batch, heads, length, size].
struct Heads {
  Value q;
  Value k;
  Value v;

  Extent queries() const { return q.shape()[2]; }
  Extent keys() const { return k.shape()[2]; }
};

/// The attention's result, as [batch, queries, heads * size].
Value attend(const Node& node, const Heads& heads, std::vector<Value> masks) {
  AttentionOptions options{.masks = std::move(masks)};
  if (const double scale = node.real("scale", 0); scale != 0) options.scale = scale;
  if (const double cap = node.real("softcap", 0); cap > 0) options.softcap = cap;
  const Value y = attentionSteps(heads.q, heads.k, heads.v, options).results.output;
  return flatten(transpose(y, 1, 2), 2);
}

/// Which keys a padding mask shows. It has a 0 for each hidden key, or else each row's number of
/// keys, and then perhaps each row's first key.
Value shownKeys(const Node& node, const Value& mask, const Heads& heads) {
  if (mask.rank() == 2) return unsqueeze(unsqueeze(mask > 0, 1), 1);
  if (mask.rank() == 3) return unsqueeze(mask > 0, 1);
  if (mask.rank() != 1) throwUnsupported(fmt::format("a mask of {} axes", mask.rank()));
  const Extent batch = heads.q.shape()[0];
  const Value key = node.builder.iota(heads.keys());
  const auto part = [&](int64_t number) {
    return along(narrow(mask, 0, batch * number, batch), 0, 4);
  };
  const Extent length = mask.shape()[0];
  if (length == batch || fixed(length) == fixed(batch)) return key < part(0);
  if (fixed(length) != 2 * fixed(batch))
    throwUnsupported("a mask with the offsets of packed sequences");
  return (key < part(0)) & (key >= part(1));
}

/// The masks of Attention and MultiHeadAttention, given the numbers of those two inputs.
std::vector<Value> masksOf(const Node& node, const Heads& heads, size_t padding, size_t bias) {
  std::vector<Value> masks;
  // A hidden key only gets a penalty, so a row that has no other key still attends to them all.
  if (node.has(padding))
    masks.push_back(cast(
        where(shownKeys(node, node[padding], heads), 0.0, node.real("mask_filter_value", -10000)),
        DType::F32));
  if (node.has(bias)) masks.push_back(node[bias]);
  if (node.flag("unidirectional")) {
    const Value query = node.builder.arange(heads.keys() - heads.queries(), heads.keys());
    masks.push_back(node.builder.iota(heads.keys()) <= unsqueeze(query, 1));
  }
  return masks;
}

/// Attention, which also has the linear layer that makes the queries, keys and values.
std::vector<Value> selfAttention(const Node& node) {
  node.allowOnly({"num_heads", "scale", "mask_filter_value", "unidirectional", "qkv_hidden_sizes",
                  "do_rotary", "rotary_embedding_dim", "past_present_share_buffer"},
                 6);
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer"))
    throwUnsupported("do_rotary or past_present_share_buffer");
  require(node.rank(0) == 3, "its input needs 3 axes");
  const Value joint = matmul(node[0], node[1], node.optional(2));
  const std::optional<Integers> listed = node.find<Integers>("qkv_hidden_sizes");
  const Shape widths =
      listed ? Shape(listed->begin(), listed->end()) : Shape(3, joint.shape().back() / 3);
  require(widths.size() == 3, "its qkv_hidden_sizes needs 3 numbers");
  const std::vector<Value> parts = split(joint, widths, -1);
  const auto count = node.required<int64_t>("num_heads");
  Heads heads{inHeads(parts[0], count), inHeads(parts[1], count), inHeads(parts[2], count)};
  if (node.has(4)) {
    heads.k = cat({select(node[4], 0, 0), heads.k}, 2);
    heads.v = cat({select(node[4], 0, 1), heads.v}, 2);
  }
  const Value y = attend(node, heads, masksOf(node, heads, 3, 5));
  if (!node.wants(1)) return {y};
  return {y, stack({heads.k, heads.v})};
}

/// The heads of MultiHeadAttention before their bias. They may come packed, as [batch, length,
/// heads, parts, size].
Heads givenHeads(const Node& node) {
  const auto count = node.required<int64_t>("num_heads");
  const auto packed = [&](size_t input, int64_t part) {
    return transpose(select(node[input], 3, part), 1, 2);
  };
  const auto separate = [&](size_t input) {
    return node.rank(input) == 4 ? node[input] : inHeads(node[input], count);
  };
  if (node.rank(0) == 5) return {packed(0, 0), packed(0, 1), packed(0, 2)};
  if (node.rank(1) == 5) return {separate(0), packed(1, 0), packed(1, 1)};
  return {separate(0), separate(1), separate(2)};
}

std::vector<Value> multiHeadAttention(const Node& node) {
  node.allowOnly({"num_heads", "scale", "mask_filter_value", "unidirectional"}, 8);
  Heads heads = givenHeads(node);
  if (node.has(3)) {
    // Keys and values that come with an axis for the heads are a cache, and have their bias
    // already.
    const bool is_cached = node.has(1) && node.rank(1) == 4;
    Extent start = 0;
    for (Value* part : {&heads.q, &heads.k, &heads.v}) {
      const Shape shape{part->shape()[1], 1, part->shape()[3]};
      if (part == &heads.q || !is_cached)
        *part = *part + reshape(narrow(node[3], 0, start, productOf(shape)), shape);
      start = start + productOf(shape);
    }
  }
  if (node.has(6)) {
    heads.k = cat({node[6], heads.k}, 2);
    heads.v = cat({node[7], heads.v}, 2);
  }
  return {attend(node, heads, masksOf(node, heads, 4, 5)), heads.k, heads.v};
}

/// The rotary embedding of x at `positions`, which are [batch, length].
Value rotatedAt(const Value& x, const Value& positions, const Value& cosines, const Value& sines,
                bool interleaved) {
  require(cosines.rank() == 2, "its tables of cosines and sines need 2 axes");
  return cast(rotated(x, cosines.shape()[1], embedding(positions, cosines),
                      embedding(positions, sines), interleaved),
              x.dtype());
}

Value rotaryEmbedding(const Node& node) {
  node.allowOnly(
      {"num_heads", "rotary_embedding_dim", "interleaved", "is_packed_batching", "scale"}, 4);
  if (node.flag("is_packed_batching") || node.real("scale", 1) != 1)
    throwUnsupported("is_packed_batching or a scale");
  require(node.rank(0) >= 3 && node.rank(2) == 2, "its input needs 3 or 4 axes, and its tables 2");
  const int64_t rotated_size = node.integer("rotary_embedding_dim", 0);
  const Extent pairs = rotated_size > 0 ? rotated_size / 2 : node.shape(2)[1];
  Value x = node[0];
  if (x.rank() == 3) {
    const int64_t count = node.integer("num_heads", 0);
    x = inHeads(x, count > 0 ? count : fixed(x.shape()[2] / (2 * pairs)));
  }
  // One number is the position of the first token.
  const Value positions =
      node.rank(1) == 2 ? node[1] : reshape(node[1], {1, 1}) + node.builder.iota(x.shape()[2]);
  const auto table = [&](size_t input) { return narrow(node[input], 1, 0, pairs); };
  return asFirstInput(node, rotatedAt(x, positions, table(2), table(3), node.flag("interleaved")));
}

// The inputs of GroupQueryAttention, after the queries, keys and values.
enum GroupQueryInput : uint8_t {
  PastKeys = 3,
  PastValues,
  LastPositions,
  TotalLength,
  Cosines,
  Sines,
  Positions,
  Bias,
  InputCount
};

Heads newHeadsOf(const Node& node) {
  const auto count = node.required<int64_t>("num_heads");
  const auto shared = node.required<int64_t>("kv_num_heads");
  if (node.has(1))
    return {inHeads(node[0], count), inHeads(node[1], shared), inHeads(node[2], shared)};
  const std::vector<Value> parts =
      split(inHeads(node[0], count + 2 * shared), {count, shared, shared}, 1);
  return {parts[0], parts[1], parts[2]};
}

/// GroupQueryAttention. Each row of the batch has its own number of tokens in the cache, and the
/// new ones go after those. The cache grows to the total length, unless it is that long already.
std::vector<Value> groupQueryAttention(const Node& node) {
  node.allowOnly(
      {"num_heads", "kv_num_heads", "scale", "softcap", "causal", "local_window_size", "do_rotary",
       "rotary_interleaved", "smooth_softmax", "qk_output", in_place_attribute},
      InputCount);
  if (node.integer("smooth_softmax", 0) == 1) throwUnsupported("smooth_softmax");
  const Extent total = node.extent(TotalLength);
  Heads heads = newHeadsOf(node);
  const Value lengths = along(cast(node[LastPositions], DType::I64), 0, 2) + 1;
  // A prompt that is shorter than the batch's longest is padded at its end, and has no past.
  const Value places = maximum(lengths - heads.queries(), 0) + node.builder.iota(heads.queries());
  if (node.flag("do_rotary")) {
    const Value positions = node.has(Positions) ? node[Positions] : places;
    for (Value* part : {&heads.q, &heads.k})
      *part =
          rotatedAt(*part, positions, node[Cosines], node[Sines], node.flag("rotary_interleaved"));
  }

  // The names are for the error if a place lies outside the cache.
  node.builder.name(places, node.source.inputs[LastPositions]);
  const Value query = unsqueeze(unsqueeze(places, 1), 3);
  const auto cached = [&](size_t past, const Value& added) {
    if (!node.has(past)) return added;
    require(node.rank(past) == 4, "its caches need 4 axes");
    const Value grown = node.flag(in_place_attribute)
                            ? node[past]
                            : pad(node[past], 2, 0, max(total - node.shape(past)[2], 0));
    return scatter(node.builder.name(grown, node.source.inputs[past]), 2,
                   broadcast(query, added.shape()), added);
  };
  const Value keys = cached(PastKeys, heads.k);
  const Value values = cached(PastValues, heads.v);
  heads.k = narrow(keys, 2, 0, total);
  heads.v = narrow(values, 2, 0, total);

  const Value key = node.builder.iota(total);
  std::vector<Value> masks{node.flag("causal", true) ? key <= query : key < along(lengths, 0, 4)};
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    masks.push_back(query - key < window);
  if (node.has(Bias)) masks.push_back(node[Bias]);
  return {attend(node, heads, masks), keys, values};
}

}  // namespace

void addContribAttentionOps(OpTable& ops) {
  ops["com.microsoft.Attention"] = selfAttention;
  ops["com.microsoft.GroupQueryAttention"] = groupQueryAttention;
  ops["com.microsoft.MultiHeadAttention"] = multiHeadAttention;
  ops["com.microsoft.RotaryEmbedding"] = rotaryEmbedding;
}

}  // namespace fusewright::onnx
