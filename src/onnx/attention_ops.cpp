// Attention, and the rotary embedding of its queries and keys.
#include <cmath>

#include "fusewright/attention_steps.h"
#include "onnx/heads.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

/// An input with the number of heads in the attribute `count`, unless it has an axis for them.
Value inputInHeads(const Node& node, size_t input, const char* count) {
  return node.rank(input) == 4 ? node[input] : inHeads(node[input], node.required<int64_t>(count));
}

// The optional inputs of Attention.
constexpr size_t mask_input = 3;
constexpr size_t past_keys_input = 4;
constexpr size_t past_values_input = 5;
constexpr size_t key_lengths_input = 6;

/// The keys or the values: those of the input `past`, if the node has it, and then the new ones.
Value withPast(const Node& node, size_t input, size_t past) {
  const Value present = inputInHeads(node, input, "kv_num_heads");
  return node.has(past) ? cat({node[past], present}, 2) : present;
}

/// The node's mask, padded so that it hides the keys past its end. In opset 23, though, a last axis
/// of 1 broadcasts.
Value givenMask(const Node& node, const Extent& keys) {
  Value mask = node[mask_input];
  if (isInteger(mask.dtype())) mask = cast(mask, DType::F32);
  // In opset 23, a named length that turns out to be short gets an import for its own value.
  const bool may_be_short =
      mask.rank() > 0 && (node.opset > 23 || mask.shape().back().constant() > 1);
  if (!may_be_short) return mask;
  const Value hidden = mask.dtype() == DType::Bool ? Value(false) : Value(-HUGE_VAL);
  return pad(mask, -1, 0, max(keys - mask.shape().back(), 0), hidden);
}

std::vector<Value> masksOf(const Node& node, const Extent& queries, const Extent& keys) {
  std::vector<Value> masks;
  if (node.has(mask_input)) masks.push_back(givenMask(node, keys));
  // These are positions in the sequence. The queries follow the past, or end where the keys do.
  const Value key = node.builder.iota(keys);
  Value query = unsqueeze(node.builder.iota(queries), 1);
  if (node.has(past_keys_input)) query = query + extentsBetween(node[past_keys_input], 2, 3)[0];
  if (node.has(key_lengths_input)) {
    const Value length = along(node[key_lengths_input], 0, 4);
    query = query + (length - queries);
    masks.push_back(key < length);
  }
  if (node.flag("is_causal")) masks.push_back(key <= query);
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0)
    masks.push_back(query - key <= left);
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0)
    masks.push_back(key - query <= right);
  return masks;
}

std::vector<Value> importAttention(const Node& node) {
  const Value q = inputInHeads(node, 0, "q_num_heads");
  const Value k = withPast(node, 1, past_keys_input);
  const Value v = withPast(node, 2, past_values_input);
  AttentionOptions options{.masks = masksOf(node, q.shape()[2], k.shape()[2])};
  if (const std::optional<double> scale = node.find<double>("scale")) options.scale = *scale;
  if (const double cap = node.real("softcap", 0); cap > 0) options.softcap = cap;
  // The values may have another dtype than the queries and keys, and the composite needs one.
  const DType dtype = v.dtype() == q.dtype() ? q.dtype() : widened(q).dtype();
  const AttentionSteps steps =
      attentionSteps(cast(q, dtype), cast(k, dtype), cast(v, dtype), options);

  const std::vector stages{steps.scores, steps.capped_scores, steps.logits, steps.weights};
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "its qk_matmul_output_mode must be 0 to 3");
  return {asFirstInput(node, steps.results.output), k, v, cast(stages[stage], q.dtype())};
}

Value rotate(const Node& node) {
  const Value x = inputInHeads(node, 0, "num_heads");
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const Extent half = (given > 0 ? given : x.shape()[3]) / 2;
  const auto table = [&](size_t input) {
    return node.has(3) ? embedding(node[3], node[input]) : node[input];
  };
  return asFirstInput(node, rotated(x, half, table(1), table(2), node.flag("interleaved")));
}

}  // namespace

void addAttentionOps(OpTable& ops) {
  ops["Attention"] = importAttention;
  ops["RotaryEmbedding"] = rotate;
}

}  // namespace fusewright::onnx
