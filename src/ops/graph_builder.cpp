#include "ops/graph_builder.h"

#include "llvm/ADT/STLExtras.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

// Keeps the count of streams, which a call adds to its offset, far from overflow.
constexpr int max_random_streams = 1 << 30;

bool alwaysHolds(const Extent& left, Relation relation, const Extent& right) {
  if (relation == Relation::AtMost) return provablyAtMost(left, right);
  return (relation == Relation::OneOrEqual && left == 1) || provablyEqual(left, right);
}

bool neverHolds(const Extent& left, Relation relation, const Extent& right) {
  if (relation == Relation::AtMost) return provablyAtMost(right + 1, left);
  if (relation == Relation::OneOrEqual && !provablyDifferent(left, 1)) return false;
  return provablyDifferent(left, right);
}

void checkLimits(const Shape& shape) {
  if (shape.size() > max_rank)
    throwUserError("a value would have {} axes, and the limit is {}; merge some with reshape",
                   shape.size(), max_rank);
  llvm::SmallVector<int64_t, max_rank> known;
  for (const Extent& extent : shape) known.push_back(extent.constant().value_or(1));
  numelOf(known);
}

GraphBuilder& checkedBuilder(const std::shared_ptr<GraphBuilder>& builder) {
  if (!builder) throwUserError("a builder or value was used after a move; use the new one");
  return *builder;
}

}  // namespace

DType Value::dtype() const {
  if (const Node* node = GraphBuilder::nodeOf(*this)) return node->dtype;
  const auto* number = std::get_if<Scalar>(&content_);
  return number ? dtypeOf(*number) : DType::I64;
}

Shape Value::shape() const {
  const Node* node = GraphBuilder::nodeOf(*this);
  return node ? node->shape : Shape();
}

int Value::rank() const {
  const Node* node = GraphBuilder::nodeOf(*this);
  return node ? node->rank() : 0;
}

bool isHostScalar(const Value& value) {
  const Node* node = GraphBuilder::nodeOf(value);
  return !node || node->host_scalar;
}

GraphBuilder& GraphBuilder::of(const FusionBuilder& builder) {
  checkedBuilder(builder.builder_).checkOpen();
  return *builder.builder_;
}

GraphBuilder& GraphBuilder::of(llvm::ArrayRef<Value> values) {
  GraphBuilder* found = nullptr;
  for (const Value& value : values) {
    const auto* handle = std::get_if<Value::Handle>(&value.content_);
    if (!handle) continue;
    if (!found) found = &checkedBuilder(handle->builder);
    found->checkOwns(*handle);
  }
  if (!found)
    throwUserError(
        "every operand is a literal, which belongs to no fusion; make one of them with "
        "FusionBuilder::constant");
  return *found;
}

const Node* GraphBuilder::nodeOf(const Value& value) {
  const auto* handle = std::get_if<Value::Handle>(&value.content_);
  if (!handle) return nullptr;
  checkedBuilder(handle->builder).checkOpen();
  return &handle->builder->graph_[handle->node];
}

std::optional<Scalar> GraphBuilder::constantOf(const Value& value) {
  if (const Node* node = nodeOf(value)) {
    if (node->kind == NodeKind::Constant) return node->value;
    return std::nullopt;
  }
  if (const auto* number = std::get_if<Scalar>(&value.content_)) return *number;
  return std::get<Extent>(value.content_).constant();
}

int GraphBuilder::fileIndex(const std::string& file_name) {
  if (!llvm::is_contained(graph_.files, file_name)) graph_.files.push_back(file_name);
  return static_cast<int>(llvm::find(graph_.files, file_name) - graph_.files.begin());
}

NodeId GraphBuilder::idOf(const Value& value) {
  if (const auto* handle = std::get_if<Value::Handle>(&value.content_)) {
    checkOwns(*handle);
    return handle->node;
  }
  if (const std::optional<Scalar> number = constantOf(value))
    return idOf(addConstant(*number, dtypeOf(*number), true));
  return idOf(add({.kind = NodeKind::Size,
                   .dtype = DType::I64,
                   .extent = std::get<Extent>(value.content_),
                   .host_scalar = true}));
}

Value GraphBuilder::valueOf(NodeId id) {
  return Value(Value::Handle{shared_from_this(), id});
}

Value GraphBuilder::add(Node node) {
  checkOpen();
  checkLimits(node.shape);
  node.location = location_;
  graph_.nodes.push_back(std::move(node));
  return valueOf(graph_.size() - 1);
}

Value GraphBuilder::add(Node node, llvm::ArrayRef<Value> operands) {
  node.operands.clear();
  for (const Value& operand : operands) node.operands.push_back(idOf(operand));
  return add(std::move(node));
}

Value GraphBuilder::addConstant(const Scalar& value, DType dtype, bool host_scalar) {
  return add({.kind = NodeKind::Constant,
              .dtype = dtype,
              .value = castScalar(value, dtype),
              .host_scalar = host_scalar});
}

Value GraphBuilder::addIota(const Extent& extent) {
  return add({.kind = NodeKind::Iota, .dtype = DType::I64, .shape = {extent}});
}

Value GraphBuilder::addInput(Node node, const std::optional<Scalar>& default_value) {
  const std::string name = node.name;
  if (name.empty()) throwUserError("an input has an empty name; give it one");
  if (input_names_.contains(name)) throwUserError("two inputs are called '{}'; rename one", name);
  requireNonNegative(node.shape);
  Value input = add(std::move(node));
  input_names_.insert(name);
  graph_.inputs.push_back({idOf(input), default_value});
  return input;
}

Value GraphBuilder::addWeight(Node node, std::shared_ptr<const Weight> weight) {
  Value value = add(std::move(node));
  graph_.weights.push_back({idOf(value), std::move(weight)});
  return value;
}

Value GraphBuilder::addRandomBits(const Shape& shape, DType dtype, std::optional<int> stream) {
  if (!llvm::is_contained({DType::I16, DType::I32, DType::I64}, dtype))
    throwUserError("random bits cannot be {}; use i16, i32 or i64", dtypeName(dtype));
  const int chosen = stream.value_or(graph_.random_streams);
  if (chosen < 0 || chosen >= max_random_streams)
    throwUserError("there is no random stream {}; use one from 0 to {}", chosen,
                   max_random_streams - 1);
  requireNonNegative(shape);
  Value bits =
      add({.kind = NodeKind::RandomBits, .dtype = dtype, .shape = shape, .stream = chosen});
  graph_.random_streams = std::max(graph_.random_streams, chosen + 1);
  return bits;
}

void GraphBuilder::addOutput(Output output) {
  if (output.name.empty()) throwUserError("an output has an empty name; give it one");
  if (output_names_.contains(output.name))
    throwUserError("two outputs are called '{}'; rename one", output.name);
  if (output.kind == Output::Kind::InPlace && !written_inputs_.insert(output.input).second)
    throwUserError("two outputs are written into {}; write only one there",
                   describe(graph_, graph_.inputs[output.input].node));
  output_names_.insert(output.name);
  graph_.outputs.push_back(std::move(output));
}

void GraphBuilder::require(const Extent& left, Relation relation, const Extent& right,
                           const std::string& reason) {
  checkOpen();
  if (alwaysHolds(left, relation, right)) return;
  Requirement requirement{left, relation, right, reason, location_};
  if (neverHolds(left, relation, right)) throw UserError(describe(requirement));
  const std::string key =
      fmt::format("{};{};{}", left.str(), static_cast<int>(relation), right.str());
  if (requirement_keys_.insert(key).second) graph_.requirements.push_back(std::move(requirement));
}

void GraphBuilder::requireNonNegative(const Shape& shape) {
  for (const Extent& extent : shape) {
    if (!provablyAtMost(0, extent))
      require(0, Relation::AtMost, extent,
              fmt::format("the shape {} has a negative extent", extentsText(shape)));
  }
}

Graph GraphBuilder::finish() {
  checkOpen();
  if (graph_.outputs.empty()) throwUserError("{} has no outputs; give it one", graph_.name);
  verify(graph_);
  finished_ = true;
  return std::move(graph_);
}

Graph GraphBuilder::finish(llvm::ArrayRef<NodeId> new_ids) {
  renumber(graph_, new_ids);
  return finish();
}

void renumber(GraphHeader& header, llvm::ArrayRef<NodeId> new_ids) {
  for (Input& input : header.inputs) input.node = new_ids[input.node];
  for (Output& output : header.outputs) output.node = new_ids[output.node];
  for (WeightInput& weight : header.weights) weight.node = new_ids[weight.node];
  llvm::erase_if(header.weights, [](const WeightInput& weight) { return weight.node < 0; });
}

void GraphBuilder::checkOpen() const {
  if (finished_)
    throwUserError("a builder or one of its values was used after build(); make a new builder");
}

void GraphBuilder::checkOwns(const Value::Handle& handle) const {
  checkedBuilder(handle.builder).checkOpen();
  if (handle.builder.get() != this)
    throwUserError("values of two builders, '{}' and '{}', were mixed; use those of only one",
                   graph_.name, handle.builder->graph_.name);
  checkOpen();
}

}  // namespace fusewright
