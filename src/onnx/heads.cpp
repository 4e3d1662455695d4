#include "onnx/heads.h"

namespace fusewright::onnx {

Value inHeads(const Value& x, int64_t heads) {
  require(x.rank() == 3, "its inputs need 3 or 4 axes");
  require(heads > 0, "it needs at least one head");
  return transpose(unflatten(x, 2, {heads, x.shape()[2] / heads}), 1, 2);
}

Value asFirstInput(const Node& node, const Value& heads) {
  const Value y = cast(heads, node[0].dtype());
  return node[0].rank() == 4 ? y : flatten(transpose(y, 1, 2), 2);
}

Value rotated(const Value& x, const Extent& pairs, const Value& cosines, const Value& sines,
              bool interleaved) {
  const Value wide = widened(x);
  // The axis of two elements that each pair lies along.
  const int axis = interleaved ? 4 : 3;
  const Value paired =
      unflatten(narrow(wide, 3, 0, 2 * pairs), 3, interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const Value a = select(paired, axis, 0);
  const Value b = select(paired, axis, 1);
  const Value cosine = unsqueeze(widened(cosines), 1);
  const Value sine = unsqueeze(widened(sines), 1);
  const Value turned = flatten(stack({a * cosine - b * sine, a * sine + b * cosine}, axis), 3);
  return cat({turned, slice(wide, 3, 2 * pairs, std::nullopt)}, 3);
}

}  // namespace fusewright::onnx
