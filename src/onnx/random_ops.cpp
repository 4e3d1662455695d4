// Ops that draw random numbers. The call's seed decides them, and not the attribute `seed`.
#include "fusewright/sorting.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

DType resultType(const Node& node, DType otherwise) {
  const std::optional<int64_t> type = node.find<int64_t>("dtype");
  return type ? dtypeFor(*type) : otherwise;
}

DType wideTypeFor(DType dtype) {
  return dtype == DType::F64 ? DType::F64 : DType::F32;
}

Value normal(const Node& node, const Shape& shape, DType dtype) {
  const Value standard = node.builder.randn(shape, wideTypeFor(dtype));
  return cast(standard * node.real("scale", 1) + node.real("mean", 0), dtype);
}

Value uniform(const Node& node, const Shape& shape, DType dtype) {
  const double low = node.real("low", 0);
  // The draw has the result's precision, so that the default range does not round up to 1.
  const Value unit = widened(node.builder.rand(shape, dtype));
  return cast(unit * (node.real("high", 1) - low) + low, dtype);
}

Value bernoulli(const Node& node) {
  const Value chance = widened(node[0]);
  return cast(node.builder.rand(chance.shape(), chance.dtype()) < chance,
              resultType(node, node[0].dtype()));
}

/// Each sample is the class at which the cumulative distribution first exceeds a uniform draw.
Value multinomial(const Node& node) {
  require(node.rank(0) == 2, "its input needs 2 axes");
  const Shape shape = node.shape(0);
  const Value cumulative = cumsum(softmax(cast(node[0], DType::F64), 1), 1);
  const Value total = narrow(cumulative, 1, shape[1] - 1, 1);
  const Value draws =
      node.builder.rand({shape[0], node.integer("sample_size", 1)}, DType::F64) * total;
  const Value classes = minimum(searchsorted(cumulative, draws, /*right=*/true), shape[1] - 1);
  return cast(classes, resultType(node, DType::I32));
}

}  // namespace

void addRandomOps(OpTable& ops) {
  ops["Bernoulli"] = bernoulli;
  ops["Multinomial"] = multinomial;
  for (const auto& [name, function] :
       {std::pair("RandomNormal", &normal), std::pair("RandomUniform", &uniform)}) {
    ops[name] = [draw = function](const Node& node) {
      const auto shape = node.required<Integers>("shape");
      return draw(node, {shape.begin(), shape.end()}, resultType(node, DType::F32));
    };
    ops[std::string(name) + "Like"] = [draw = function](const Node& node) {
      return draw(node, node.shape(0), resultType(node, node.item(0).dtype()));
    };
  }
}

}  // namespace fusewright::onnx
