// FusionBuilder: inputs, sources and outputs. Its random sources are in random.cpp.
#include "fusewright/builder.h"
#include "ir/type_rules.h"
#include "ir/weight.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/operands.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// The position of a tensor among the inputs, if it is one.
std::optional<int> tensorInputIndex(const Graph& graph, NodeId id) {
  if (graph[id].kind != NodeKind::Input || graph[id].host_scalar) return std::nullopt;
  const auto found =
      llvm::partition_point(graph.inputs, [&](const Input& input) { return input.node < id; });
  if (found == graph.inputs.end() || found->node != id) return std::nullopt;
  return static_cast<int>(found - graph.inputs.begin());
}

void requireWholeBytes(GraphBuilder& builder, const std::string& name, const Value& value,
                       Layout layout) {
  const std::string_view type = dtypeName(value.dtype());
  if (value.rank() == 0 || layout != Layout::RowMajor)
    throwUserError(
        "'{}' is {}, which is packed along its last axis, so it must be a row-major tensor with "
        "axes",
        name, type);
  const int unit = packingUnit(value.dtype());
  const Extent length = value.shape().back();
  builder.require(
      length, Requirement::Relation::Equal, length / unit * unit,
      fmt::format(
          "a row of '{}' would split a byte, since {} needs a length that is a multiple of {}",
          name, type, unit));
}

}  // namespace

FusionBuilder::FusionBuilder(const std::string& name)
    : builder_(std::make_shared<GraphBuilder>(name)) {}

Value FusionBuilder::tensor(const std::string& name, DType dtype, const Shape& shape) {
  return GraphBuilder::of(*this).addInput({.dtype = dtype, .shape = shape, .name = name}, {});
}

Value FusionBuilder::scalar(const std::string& name, DType dtype,
                            const std::optional<Scalar>& default_value) {
  if (!isHostDType(dtype))
    throwUserError(
        "the host scalar '{}' cannot be {}; use bool, i64, f64 or c128, or a tensor {}[] of rank 0",
        name, dtypeName(dtype), dtypeName(dtype));
  std::optional<Scalar> converted;
  if (default_value) {
    if (categoryOf(dtypeOf(*default_value)) > categoryOf(dtype))
      throwUserError("'{}' is {}, so its default cannot be {}; change one of the two", name,
                     dtypeName(dtype), scalarText(*default_value));
    converted = castScalar(*default_value, dtype);
  }
  return GraphBuilder::of(*this).addInput({.dtype = dtype, .host_scalar = true, .name = name},
                                          converted);
}

Value FusionBuilder::constant(const Scalar& value) {
  return GraphBuilder::of(*this).adopt(Value(value));
}

Value FusionBuilder::size(const Extent& extent) {
  return GraphBuilder::of(*this).adopt(extent);
}

Value FusionBuilder::full(const Shape& shape, const Value& value, DType dtype) {
  checkRankZero("the value of full", value);
  return broadcast(castToTensor(GraphBuilder::of(*this), value, dtype), shape);
}

Value FusionBuilder::iota(const Extent& extent) {
  GraphBuilder& builder = GraphBuilder::of(*this);
  builder.requireNonNegative({extent});
  return builder.addIota(extent);
}

Value FusionBuilder::arange(const Extent& start, const Extent& stop, int64_t step) {
  if (step == 0) throwUserError("arange cannot step by 0; use another step");
  const Extent count = 0 - (start - stop) / step;
  Value values = iota(max(count, 0));
  if (step != 1) values = values * step;
  return start == 0 ? values : values + start;
}

Value FusionBuilder::name(const Value& value, const std::string& text) {
  GraphBuilder& builder = GraphBuilder::of(*this);
  const NodeId id = builder.idOf(value);
  if (builder.graph()[id].name.empty()) builder.setName(id, text);
  return builder.valueOf(id);
}

void FusionBuilder::output(const std::string& name, const Value& value, Layout layout) {
  GraphBuilder& builder = GraphBuilder::of(*this);
  // Throws if the layout is for another rank.
  stridesOf(layout, std::vector<int64_t>(value.rank(), 1));
  if (isPacked(value.dtype())) requireWholeBytes(builder, name, value, layout);
  builder.addOutput({.node = builder.idOf(value), .name = name, .layout = layout});
}

void FusionBuilder::outputInPlace(const std::string& name, const Value& value, const Value& input) {
  GraphBuilder& builder = GraphBuilder::of(*this);
  const std::optional<int> index = tensorInputIndex(builder.graph(), builder.idOf(input));
  if (!index)
    throwUserError("'{}' cannot be written into {}, which is no tensor input; name one that is",
                   name, labelOf(input));
  if (value.dtype() != input.dtype())
    throwUserError("'{}' is {}, so it cannot be written into {}, which is {}; cast it with {}(...)",
                   name, dtypeName(value.dtype()), labelOf(input), dtypeName(input.dtype()),
                   dtypeName(input.dtype()));
  if (isPacked(value.dtype()))
    throwUserError("'{}' is {}, which is packed and cannot be written in place; return it as it is",
                   name, dtypeName(value.dtype()));
  const Value written = broadcast(builder.adopt(value), input.shape());
  builder.addOutput({.node = builder.idOf(written),
                     .name = name,
                     .kind = Output::Kind::InPlace,
                     .input = *index});
}

void FusionBuilder::outputView(const std::string& name, const Value& value) {
  GraphBuilder& builder = GraphBuilder::of(*this);
  const NodeId id = builder.idOf(value);
  const NodeId viewed = viewedNode(builder.graph(), id);
  const std::optional<int> index = tensorInputIndex(builder.graph(), viewed);
  if (!index)
    throwUserError("'{}' comes from {}, so it is no view of a tensor input; return it as it is",
                   name, describe(builder.graph(), viewed));
  builder.addOutput({.node = id, .name = name, .kind = Output::Kind::View, .input = *index});
}

Fusion FusionBuilder::build() {
  return Fusion(std::make_shared<const Graph>(GraphBuilder::of(*this).finish()));
}

Value FusionBuilder::weight(const std::string& name, const Tensor& elements) {
  if (elements.place() != Place::cpu() || (elements.data() == nullptr && elements.numel() > 0))
    throwUserError("the weight '{}' must have its data on the CPU", name);
  if (isPacked(elements.dtype()))
    throwUserError("the weight '{}' is {}, which is packed; pass it as an input", name,
                   dtypeName(elements.dtype()));
  const Shape shape(elements.shape().begin(), elements.shape().end());
  return GraphBuilder::of(*this).addWeight(
      {.dtype = elements.dtype(), .shape = shape, .name = name},
      std::make_shared<Weight>(elements));
}

}  // namespace fusewright
