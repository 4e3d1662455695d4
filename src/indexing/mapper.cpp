#include "indexing/mapper.h"

#include "indexing/short_reductions.h"
#include "ops/casts.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

/// Whether two operands of contractions may share the operation. These kinds are all that a gather
/// and a dtype conversion need.
bool mayBeShared(const Operation& operation) {
  return llvm::is_contained(
      {Kind::Constant, Kind::Elementwise, Kind::Select, Kind::CheckIndex, Kind::Load},
      operation.kind);
}

}  // namespace

std::optional<Refusal> Mapper::run() {
  for (const NodeId id : segment_.results) {
    const Position& home = placement_.homes[id];
    const Predicate guard = placement_.guards.lookup(id);
    if (graph_[id].isWrite())
      write(id, home);
    else if (bound_[id].storage.packed && !guard.always())
      refuse(id, RefusalKind::NoCommonShape,
             fmt::format("{} is packed, so no mask may cut its vectors", describe(graph_, id)));
    else
      store(id, pull(id, {home, guard}), {home, guard});
    if (const auto second = placement_.second_homes.find(id);
        second != placement_.second_homes.end())
      store(id, pull(id, {second->second}), {second->second});
  }
  if (refusal_ || product_reads_.empty()) return refusal_;
  return findPanels(bound_, product_reads_, space_);
}

int Mapper::add(NodeId id, Operation operation) {
  return add(id, graph_[id].dtype, std::move(operation));
}

int Mapper::add(NodeId id, DType dtype, Operation operation) {
  operation.node = id;
  operation.dtype = dtype;
  // Two operands of contractions that read the same elements in the same way then share a tile.
  if (!placement_.contractions.empty() && mayBeShared(operation)) {
    const auto known = llvm::find_if(
        space_.operations, [&](const Operation& other) { return haveOneValue(other, operation); });
    if (known != space_.operations.end())
      return static_cast<int>(known - space_.operations.begin());
  }
  return space_.add(std::move(operation));
}

int Mapper::zero(NodeId id) {
  return add(id, {.value = castScalar(false, graph_[id].dtype)});
}

int Mapper::refuse(NodeId id, RefusalKind kind, std::string detail) {
  if (!refusal_) refusal_ = {kind, std::move(detail)};
  return zero(id);
}

int Mapper::bufferOf(NodeId id) {
  const BoundValue& value = bound_[id];
  for (const auto& [number, buffer] : llvm::enumerate(space_.buffers)) {
    if (!buffer.shared && buffer.id == value.storage.buffer) return static_cast<int>(number);
  }
  Buffer buffer{.id = value.storage.buffer,
                .name = graph_[value.storage.buffer].name,
                .dtype = graph_[id].dtype,
                .elements = 1,
                .alignment = value.storage.alignment,
                .packed = value.storage.packed,
                .end = 1};
  for (const auto& [extent, stride] : llvm::zip_equal(value.shape, value.storage.strides)) {
    buffer.elements *= stride == 0 ? 1 : extent.value;
    Quantity& edge = stride.isNegative() ? buffer.first : buffer.end;
    edge = edge + (extent - 1) * stride;
  }
  space_.buffers.push_back(std::move(buffer));
  return static_cast<int>(space_.buffers.size()) - 1;
}

int Mapper::pull(NodeId id, Site site) {
  // The guard already says whether the only element of an axis is wanted.
  for (auto [index, extent] : llvm::zip_equal(site.position, bound_[id].shape)) {
    if (extent == 1) index = 0;
  }
  if (site.position.empty() || bound_[id].on_host) site = {Position(site.position.size())};
  return pullAt(id, &*sites_.insert(std::move(site)).first);
}

int Mapper::pullAt(NodeId id, const Site* site) {
  if (const auto known = known_.find({id, site}); known != known_.end()) return known->second;
  if (refusal_ || space_.operations.size() > max_operations) {
    return refuse(id, RefusalKind::TooLarge,
                  fmt::format("a kernel may have at most {} operations", max_operations));
  }
  const int operation = compute(id, *site);
  known_[{id, site}] = operation;
  return operation;
}

int Mapper::compute(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  if (node.kind == NodeKind::Constant) return add(id, {.value = node.value});
  if (bound_[id].on_host) return add(id, {.kind = Kind::HostValue});
  if (!llvm::binary_search(segment_.nodes, id)) return load(id, site);
  if (isSpelledOut(bound_, id, placement_.short_reductions)) return spelledOut(id, site);
  if (isCollective(bound_, id) && site.position != placement_.homes[id]) {
    return refuse(
        id, RefusalKind::ReductionUsedElsewhere,
        fmt::format("{} is needed away from the thread that computes it", describe(graph_, id)));
  }
  switch (node.kind) {
    case NodeKind::Iota: return add(id, {.kind = Kind::Index, .index = site.position[0]});
    case NodeKind::RandomBits:
      return add(id, {.kind = Kind::Random,
                      .index = flatten(site.position, bound_[id].shape),
                      .stream = node.stream});
    case NodeKind::Elementwise: return elementwise(id, site);
    case NodeKind::Pad: return pad(id, site);
    case NodeKind::Cat: return cat(id, site);
    case NodeKind::Gather: return gather(id, site);
    case NodeKind::Check: return check(id, site);
    case NodeKind::Reduce: return reduce(id);
    case NodeKind::Scan: return scan(id, site);
    case NodeKind::SegmentReduce: return reduceRun(id, site.position);
    case NodeKind::Sort: return sort(id, site);
    case NodeKind::Matmul:
    case NodeKind::BlockScaledMatmul:
    case NodeKind::RowGroupedMatmul:
    case NodeKind::DepthGroupedMatmul: return readProduct(id, site);
    case NodeKind::Contract:
    case NodeKind::StreamContract:
    case NodeKind::SoftmaxContract: return contraction(id, site);
    default:
      return pull(node.operands[0],
                  {throughView(bound_, id, site.position), site.guard, site.branch});
  }
}

int Mapper::readProduct(NodeId id, const Site& site) {
  if (product_reads_.empty()) {
    tile_ = static_cast<int>(space_.buffers.size());
    space_.buffers.push_back({.id = -1,
                              .name = "product",
                              .dtype = graph_[id].dtype,
                              .elements = bound_[id].numel,
                              .shared = true});
  }
  const int load = add(id, {.kind = Kind::Load,
                            .index = flatten(site.position, bound_[id].shape),
                            .mask = site.guard,
                            .branch = site.branch,
                            .buffer = tile_});
  product_reads_.push_back({load, site.position});
  return load;
}

int Mapper::contraction(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  return add(id, {.kind = Kind::Part,
                  .operands = {contractionState(id)},
                  .part = node.isContractionResult() ? contraction_result : node.part,
                  .axes = dependenciesOf(site.position)});
}

int Mapper::contractionState(NodeId id) {
  const Node& node = graph_[id];
  const ContractionPlace place = placement_.contractions.at(id);
  const bool is_plain = node.kind != NodeKind::SoftmaxContract;
  for (const auto& [number, known] : llvm::enumerate(space_.operations)) {
    if (!is_plain && known.kind == Kind::Contract && known.along == place.along)
      return static_cast<int>(number);
  }
  Operation state{.kind = Kind::Contract,
                  .multiplied_in = node.multiplied_in,
                  .combiner = is_plain ? Combiner::Sum : Combiner::MaxSumExp,
                  .along = place.along,
                  .axes = place.axes};
  const std::array<Position, 4> positions{place.left, place.right, place.left, {}};
  for (const auto& [operand, position] : llvm::zip(node.operands, positions))
    state.operands.push_back(pull(operand, {position}));
  return add(id, std::move(state));
}

int Mapper::load(NodeId id, const Site& site) {
  return add(id, {.kind = Kind::Load,
                  .index = offsetOf(site.position, bound_[id].storage.strides),
                  .mask = site.guard,
                  .branch = site.branch,
                  .buffer = bufferOf(id)});
}

void Mapper::store(NodeId id, int value, const Site& site) {
  add(id, {.kind = Kind::Store,
           .operands = {value},
           .index = offsetOf(site.position, bound_[id].storage.strides),
           .mask = site.guard,
           .buffer = bufferOf(id),
           .combiner = graph_[id].accumulates ? graph_[id].combiner : Combiner::Sum,
           .accumulates = graph_[id].accumulates});
}

int Mapper::elementwise(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  Operation operation{.kind = Kind::Elementwise, .branch = site.branch, .op = node.op};
  for (const NodeId operand : node.operands)
    operation.operands.push_back(graph_[operand].rank() == 0 ? pull(operand, {})
                                                             : pullAt(operand, &site));
  if (node.op == Op::Cast && (node.dtype == DType::F8E4M3 || node.dtype == DType::F8E5M2)) {
    while (const std::optional<int> inner =
               beforeClamp(operation.operands[0], largestFinite(node.dtype))) {
      operation.operands[0] = *inner;
      operation.saturates = true;
    }
  }
  return node.op == Op::Clone ? operation.operands[0] : add(id, std::move(operation));
}

std::optional<int> Mapper::beforeClamp(int value, double limit) const {
  for (const auto& [op, bound] : {std::pair(Op::Minimum, limit), std::pair(Op::Maximum, -limit)}) {
    const Operation& step = space_.operations[value];
    if (step.op != op) return std::nullopt;
    const Operation& second = space_.operations[step.operands[1]];
    if (second.kind != Kind::Constant || second.value != Scalar(bound)) return std::nullopt;
    value = step.operands[0];
  }
  return value;
}

int Mapper::readIf(NodeId id, NodeId operand, Site site, const Predicate& condition,
                   llvm::function_ref<int()> otherwise) {
  if (bound_[operand].numel == 0 || condition.never()) return otherwise();
  site.guard.require(condition);
  if (graph_[id].kind == NodeKind::Cat && !condition.isIndirect()) site.branch.require(condition);
  const int value = pull(operand, std::move(site));
  if (condition.always()) return value;
  const int other = otherwise();
  if (readsZeroUnless(value, condition) && isZero(other)) return value;
  return add(id, {.kind = Kind::Select, .operands = {value, other}, .mask = condition});
}

bool Mapper::readsZeroUnless(int value, const Predicate& condition) const {
  const Operation& operation = space_.operations[value];
  Predicate both = operation.mask;
  both.require(condition);
  return operation.kind == Kind::Load && both == operation.mask;
}

bool Mapper::isZero(int value) const {
  const Operation& operation = space_.operations[value];
  return operation.kind == Kind::Constant &&
         sameBits(operation.value, castScalar(false, operation.dtype));
}

int Mapper::readRange(NodeId id, NodeId operand, Site site, Quantity start,
                      llvm::function_ref<int()> otherwise) {
  const int axis = graph_[id].axes[0];
  const Quantity end = start + bound_[operand].shape[axis];
  IndexExpr& index = site.position[axis];
  // The site's other guard keeps the index inside the node.
  Predicate inside;
  if (start.highest() > 0) inside.requireLess(start - 1, index);
  if ((bound_[id].shape[axis] - end).highest() > 0) inside.requireLess(index, end);
  index = index - start;
  return readIf(id, operand, std::move(site), inside, otherwise);
}

int Mapper::pad(NodeId id, const Site& site) {
  const Node& node = graph_[id];
  return readRange(id, node.operands[0], site, bound_.evaluate(node.extent),
                   [&] { return pull(node.operands[1], {}); });
}

int Mapper::cat(NodeId id, const Site& site, size_t number, Quantity start) {
  const Node& node = graph_[id];
  if (number == node.operands.size()) return zero(id);
  const NodeId operand = node.operands[number];
  const Quantity end = start + bound_[operand].shape[node.axes[0]];
  return readRange(id, operand, site, start, [&] { return cat(id, site, number + 1, end); });
}

}  // namespace fusewright
