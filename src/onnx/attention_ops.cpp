// Attention, written out so that the simplifier finds it, and the rotation of its queries and keys.
#include <cmath>

#include "onnx/ops.h"

namespace fusewright::onnx {
namespace {

/// [batch, heads, length, size], from that or from [batch, length, heads * size].
Value inHeads(const Node& node, size_t input, const char* count) {
  Value x = node[input];
  require(x.rank() == 3 || x.rank() == 4, "its inputs need 3 or 4 axes");
  if (x.rank() == 4) return x;
  const auto heads = node.required<int64_t>(count);
  require(heads > 0, "it needs at least one head");
  return transpose(unflatten(x, 2, {heads, x.shape()[2] / heads}), 1, 2);
}

/// With the dtype and the rank of the node's first input.
Value asFirstInput(const Node& node, const Value& heads) {
  const Value y = cast(heads, node[0].dtype());
  return node[0].rank() == 4 ? y : flatten(transpose(y, 1, 2), 2);
}

/// Each head of `b` serves a group of a's.
Value groupedProduct(const Value& a, const Value& b) {
  const Extent heads = b.shape()[1];
  return flatten(matmul(unflatten(a, 1, {heads, a.shape()[1] / heads}), unsqueeze(b, 2)), 1, 2);
}

/// A mask hides the keys past its end. In opset 23, though, a last axis of 1 broadcasts.
Value withGivenMask(const Node& node, const Value& logits) {
  Value mask = node[3];
  const bool is_bool = mask.dtype() == DType::Bool;
  // In opset 23, a named length that turns out to be short gets an import for its own value.
  if (mask.rank() > 0 && (node.opset > 23 || mask.shape().back().constant() > 1)) {
    const Extent lacking = max(logits.shape()[3] - mask.shape().back(), 0);
    if (lacking != 0) mask = pad(mask, -1, 0, lacking, is_bool ? Value(false) : Value(-HUGE_VAL));
  }
  mask = broadcast(mask, logits.shape());
  return is_bool ? where(mask, logits, -HUGE_VAL) : logits + cast(mask, logits.dtype());
}

Value withMasks(const Node& node, Value logits) {
  const auto keep = [&](const Value& visible) { logits = where(visible, logits, -HUGE_VAL); };
  if (node.has(3)) logits = withGivenMask(node, logits);
  const Extent queries = logits.shape()[2];
  const Value key = node.builder.iota(logits.shape()[3]);
  Value place = unsqueeze(node.builder.iota(queries), 1);
  if (node.has(4)) place = place + extentsBetween(node[4], 2, 3)[0];
  if (node.has(6)) {
    const Value length = along(node[6], 0, 4);
    place = place + (length - queries);
    keep(key < length);
  }
  if (node.flag("is_causal")) keep(key <= place);
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0)
    keep(place - key <= left);
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0)
    keep(key - place <= right);
  return logits;
}

std::vector<Value> attend(const Node& node) {
  const auto with_past = [&](size_t input, size_t past) {
    const Value own = inHeads(node, input, "kv_num_heads");
    return node.has(past) ? cat({node[past], own}, 2) : own;
  };
  const Value q = widened(inHeads(node, 0, "q_num_heads"));
  const Value k = with_past(1, 4);
  const Value v = with_past(2, 5);
  const std::optional<double> scale = node.find<double>("scale");
  const Value scores = groupedProduct(q, transpose(widened(k), 2, 3)) *
                       (scale ? Value(*scale) : rsqrt(node.builder.size(q.shape()[3]) * 1.0));
  const double cap = node.real("softcap", 0);
  const Value capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Value logits = withMasks(node, capped);
  const Value weights = softmax(logits, -1);
  const Value sees_nothing = logsumexp(logits, {-1}, true) == -HUGE_VAL;
  const Value y = where(sees_nothing, 0, groupedProduct(weights, cast(v, weights.dtype())));

  const std::vector stages{scores, capped, logits, where(sees_nothing, 0, weights)};
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "its qk_matmul_output_mode must be 0 to 3");
  return {asFirstInput(node, y), k, v, cast(stages[stage], node[0].dtype())};
}

Value rotate(const Node& node) {
  const Value x = widened(inHeads(node, 0, "num_heads"));
  const Extent size = x.shape()[3];
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const Extent half = (given > 0 ? given : size) / 2;
  const auto table = [&](size_t input) {
    return unsqueeze(widened(node.has(3) ? embedding(node[3], node[input]) : node[input]), 1);
  };
  // The axis of two elements that each pair lies along.
  const int axis = node.flag("interleaved") ? 4 : 3;
  const Value pairs =
      unflatten(narrow(x, 3, 0, 2 * half), 3, axis == 4 ? Shape{half, 2} : Shape{2, half});
  const Value a = select(pairs, axis, 0);
  const Value b = select(pairs, axis, 1);
  const Value cosine = table(1);
  const Value sine = table(2);
  const Value turned = flatten(stack({a * cosine - b * sine, a * sine + b * cosine}, axis), 3);
  return asFirstInput(node, cat({turned, slice(x, 3, 2 * half, std::nullopt)}, 3));
}

}  // namespace

void addAttentionOps(OpTable& ops) {
  ops["Attention"] = attend;
  ops["RotaryEmbedding"] = rotate;
}

}  // namespace fusewright::onnx
