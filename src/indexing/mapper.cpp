#include "indexing/mapper.h"

#include <limits>
#include <unordered_set>

#include "indexing/find_panels.h"
#include "indexing/short_reductions.h"
#include "indexing/value_range.h"
#include "ir/faults.h"
#include "ir/writes.h"
#include "ops/casts.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

/// An element of a value, and the condition under which it is needed. Where that fails, the
/// position may be out of bounds.
struct Site {
  Position position;
  Predicate guard;
  /// The part of the guard that picks an operand of a cat.
  Predicate branch;
  bool operator==(const Site&) const = default;
};

struct SiteHash {
  size_t operator()(const Site& site) const {
    return llvm::hash_combine_range(site.position.begin(), site.position.end());
  }
};

/// Whether two operands of contractions may share the operation. These kinds are all that a gather
/// and a dtype conversion need.
bool mayBeShared(const Operation& operation) {
  return llvm::is_contained(
      {Kind::Constant, Kind::Elementwise, Kind::Select, Kind::CheckIndex, Kind::Load},
      operation.kind);
}

Predicate nowhere() {
  Predicate never;
  never.requireNegative(0);
  return never;
}

class Mapper {
 public:
  Mapper(const BoundGraph& bound, const Segment& segment, Placement placement,
         IterationSpace& space)
      : bound_(bound),
        graph_(bound.graph()),
        segment_(segment),
        placement_(std::move(placement)),
        space_(space) {}

  std::optional<Refusal> run() {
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

 private:
  int add(NodeId id, Operation operation) {
    return add(id, graph_[id].dtype, std::move(operation));
  }

  int add(NodeId id, DType dtype, Operation operation) {
    operation.node = id;
    operation.dtype = dtype;
    // Two operands of contractions that read the same elements in the same way then share a tile.
    if (!placement_.contractions.empty() && mayBeShared(operation)) {
      const auto known = llvm::find_if(space_.operations, [&](const Operation& other) {
        return haveOneValue(other, operation);
      });
      if (known != space_.operations.end())
        return static_cast<int>(known - space_.operations.begin());
    }
    return space_.add(std::move(operation));
  }

  int zero(NodeId id) { return add(id, {.value = castScalar(false, graph_[id].dtype)}); }

  int refuse(NodeId id, RefusalKind kind, std::string detail) {
    if (!refusal_) refusal_ = {kind, std::move(detail)};
    return zero(id);
  }

  int bufferOf(NodeId id) {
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

  int pull(NodeId id, Site site) {
    // The guard already says whether the only element of an axis is wanted.
    for (auto [index, extent] : llvm::zip_equal(site.position, bound_[id].shape)) {
      if (extent == 1) index = 0;
    }
    if (site.position.empty() || bound_[id].on_host) site = {Position(site.position.size())};
    return pullAt(id, &*sites_.insert(std::move(site)).first);
  }

  int pullAt(NodeId id, const Site* site) {
    if (const auto known = known_.find({id, site}); known != known_.end()) return known->second;
    if (refusal_ || space_.operations.size() > max_operations) {
      return refuse(id, RefusalKind::TooLarge,
                    fmt::format("a kernel may have at most {} operations", max_operations));
    }
    const int operation = compute(id, *site);
    known_[{id, site}] = operation;
    return operation;
  }

  int compute(NodeId id, const Site& site) {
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

  /// All of a segment's matmuls share one tile. `findPanels` later says where each lies in it.
  int readProduct(NodeId id, const Site& site) {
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

  int contraction(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    return add(id, {.kind = Kind::Part,
                    .operands = {contractionState(id)},
                    .part = node.isContractionResult() ? contraction_result : node.part,
                    .axes = dependenciesOf(site.position)});
  }

  /// The parts of a softmax's contraction are separate nodes, which share a state here.
  int contractionState(NodeId id) {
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

  int load(NodeId id, const Site& site) {
    return add(id, {.kind = Kind::Load,
                    .index = offsetOf(site.position, bound_[id].storage.strides),
                    .mask = site.guard,
                    .branch = site.branch,
                    .buffer = bufferOf(id)});
  }

  void store(NodeId id, int value, const Site& site) {
    add(id, {.kind = Kind::Store,
             .operands = {value},
             .index = offsetOf(site.position, bound_[id].storage.strides),
             .mask = site.guard,
             .buffer = bufferOf(id),
             .combiner = graph_[id].accumulates ? graph_[id].combiner : Combiner::Sum,
             .accumulates = graph_[id].accumulates});
  }

  int elementwise(NodeId id, const Site& site) {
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

  /// If `value` clamps another operation to [-limit, limit], returns that other one. A GPU clamps
  /// for free when it rounds to 8 bits.
  std::optional<int> beforeClamp(int value, double limit) const {
    for (const auto& [op, bound] :
         {std::pair(Op::Minimum, limit), std::pair(Op::Maximum, -limit)}) {
      const Operation& step = space_.operations[value];
      if (step.op != op) return std::nullopt;
      const Operation& second = space_.operations[step.operands[1]];
      if (second.kind != Kind::Constant || second.value != Scalar(bound)) return std::nullopt;
      value = step.operands[0];
    }
    return value;
  }

  /// Reads `operand` at `site` where `condition` holds. Elsewhere the value is what `otherwise`
  /// makes.
  int readIf(NodeId id, NodeId operand, Site site, const Predicate& condition,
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

  bool readsZeroUnless(int value, const Predicate& condition) const {
    const Operation& operation = space_.operations[value];
    Predicate both = operation.mask;
    both.require(condition);
    return operation.kind == Kind::Load && both == operation.mask;
  }

  bool isZero(int value) const {
    const Operation& operation = space_.operations[value];
    return operation.kind == Kind::Constant &&
           sameBits(operation.value, castScalar(false, operation.dtype));
  }

  /// Reads `operand`, which starts at `start` along the node's axis, if the site lies inside it.
  int readRange(NodeId id, NodeId operand, Site site, Quantity start,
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

  int pad(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    return readRange(id, node.operands[0], site, bound_.evaluate(node.extent),
                     [&] { return pull(node.operands[1], {}); });
  }

  int cat(NodeId id, const Site& site, size_t number = 0, Quantity start = 0) {
    const Node& node = graph_[id];
    if (number == node.operands.size()) return zero(id);
    const NodeId operand = node.operands[number];
    const Quantity end = start + bound_[operand].shape[node.axes[0]];
    return readRange(id, operand, site, start, [&] { return cat(id, site, number + 1, end); });
  }

  /// The element that the index at `site` picks. Its guard says only that the index is in range.
  Site indexedSite(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    const int axis = node.axes[0];
    const Quantity extent = bound_[indexedValue(node)].shape[axis];
    Site picked{site.position};
    // A main loop's loads rely on the check, and only a checked index shows that writes may
    // collide.
    const bool may_skip_check = placement_.contractions.empty() && node.kind == NodeKind::Gather;
    if (may_skip_check && rangeOf(bound_, node.operands[1]).isIndexBelow(extent)) {
      picked.position[axis] = provenIndex(node.operands[1], site, extent);
      return picked;
    }
    const int checked = add(id, DType::I64,
                            {.kind = Kind::CheckIndex,
                             .operands = {pull(node.operands[1], site)},
                             .index = extent,
                             .mask = node.in_range ? nowhere() : site.guard});
    picked.position[axis] = IndexExpr(*space_.operations[checked].variable);
    picked.guard.requireLess(-1, picked.position[axis]);
    return picked;
  }

  /// The element of a value that is known to be an index below `limit`. A sum such as
  /// `row * width + column` stays a sum, so that each part is computed only along its own axes.
  IndexExpr provenIndex(NodeId id, const Site& site, Quantity limit) {
    const Node& node = graph_[id];
    const ValueRange range = rangeOf(bound_, id);
    if (const std::optional<Quantity> number = range.exact()) return *number;
    const auto is_index = [&](NodeId operand) {
      return rangeOf(bound_, operand).isIndexBelow(limit);
    };
    if (llvm::binary_search(segment_.nodes, id) && llvm::all_of(node.operands, is_index)) {
      const auto operand = [&](size_t number) {
        const NodeId part = node.operands[number];
        return provenIndex(part, graph_[part].rank() == 0 ? Site() : site, limit);
      };
      if (node.isView())
        return provenIndex(node.operands[0],
                           {throughView(bound_, id, site.position), site.guard, site.branch},
                           limit);
      if (node.is(Op::Add) && node.dtype == DType::I64) return operand(0) + operand(1);
      if (node.is(Op::Mul) && node.dtype == DType::I64) {
        if (const std::optional<Quantity> factor = rangeOf(bound_, node.operands[1]).exact())
          return operand(0) * *factor;
      }
    }
    const int index = add(id, DType::I64,
                          {.kind = Kind::CheckIndex,
                           .operands = {pull(id, site)},
                           .index = range.high.value() + 1,
                           .mask = site.guard,
                           .is_proven = true});
    return IndexExpr(*space_.operations[index].variable);
  }

  int gather(NodeId id, const Site& site) {
    const NodeId x = graph_[id].operands[0];
    const Site picked = indexedSite(id, site);
    if (bound_[x].numel == 0) {
      // Nothing can be read, but the check must still run.
      return add(id,
                 {.kind = Kind::Select, .operands = {zero(id), zero(id)}, .mask = picked.guard});
    }
    return readIf(id, x, {picked.position, site.guard, site.branch}, picked.guard,
                  [&] { return zero(id); });
  }

  /// Adds the store of a Scatter or an Overwrite. `home` runs through the elements that it writes.
  void write(NodeId id, const Position& home) {
    const Node& node = graph_[id];
    const int value = pull(node.operands[2], {home});
    Site site = node.kind == NodeKind::Scatter ? indexedSite(id, {home}) : Site{home};
    const auto views = viewsOfWrite(graph_, node);
    for (const NodeId view : llvm::reverse(views))
      site.position = throughView(bound_, view, std::move(site.position));
    store(id, value, site);
  }

  /// Kernels check only indices, so a condition becomes one: 0 where it holds, and else 1, on an
  /// axis of one element.
  int check(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    if (rangeOf(bound_, node.operands[1]).isTrue()) return pull(node.operands[0], site);
    const int fails = add(id, DType::Bool,
                          {.kind = Kind::Elementwise,
                           .operands = {pull(node.operands[1], site)},
                           .op = Op::BitwiseNot});
    const int index =
        add(id, DType::I32, {.kind = Kind::Elementwise, .operands = {fails}, .op = Op::Cast});
    const int checked =
        add(id, DType::I64,
            {.kind = Kind::CheckIndex, .operands = {index}, .index = 1, .mask = site.guard});
    Predicate holds;
    holds.requireLess(-1, IndexExpr(*space_.operations[checked].variable));
    return add(id, {.kind = Kind::Select,
                    .operands = {pull(node.operands[0], site), zero(id)},
                    .mask = holds});
  }

  int scan(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    if (!isCollective(bound_, id)) {
      if (node.combiner != Combiner::Sum && node.combiner != Combiner::Prod)
        return pullAt(node.operands[0], &site);
      const int identity = add(id, {.value = identityOf(node.combiner, 0, node.dtype)});
      return add(id, {.kind = Kind::Elementwise,
                      .operands = {identity, pullAt(node.operands[0], &site)},
                      .op = node.combiner == Combiner::Sum ? Op::Add : Op::Mul});
    }
    // At its home every position is in bounds, and later elements need this one whatever the guard.
    return add(id, {.kind = Kind::Scan,
                    .operands = {pull(node.operands[0], {site.position})},
                    .index = site.position[node.axes[0]],
                    .combiner = node.combiner,
                    .along = axesAlong(node, site.position)});
  }

  int sort(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    const int axis = node.axes[0];
    // A row of one key is rewritten away, so only some calls of this plan can have one.
    if (!isCollective(bound_, id)) throw TooGeneral();
    return add(id, {.kind = Kind::Sort,
                    .operands = {pull(node.operands[0], {site.position})},
                    .index = site.position[axis],
                    .kept = bound_[id].shape[axis].highest(),
                    .along = axesAlong(node, site.position)});
  }

  /// Makes an index of an integer that a rewrite keeps below `limit`. Its check reports no fault.
  IndexExpr trustedIndex(NodeId id, int value, Quantity limit) {
    const int checked =
        add(id, DType::I64,
            {.kind = Kind::CheckIndex, .operands = {value}, .index = limit, .mask = nowhere()});
    return IndexExpr(*space_.operations[checked].variable);
  }

  /// The space's last axis goes along the run.
  int reduceRun(NodeId id, const Position& position) {
    const Node& node = graph_[id];
    const NodeId bounds = node.operands[1];
    const Axis axis = space_.axes.back();
    const Quantity rows = bound_[node.operands[0]].shape[1];
    const int start = pull(bounds, {{position[0], position[1] * node.step}});
    const int end = pull(bounds, {{position[0], position[1] * node.step + 1}});
    const int difference =
        add(id, graph_[bounds].dtype,
            {.kind = Kind::Elementwise, .operands = {end, start}, .op = Op::Sub});
    // A run that is too long has the length -1.
    const IndexExpr length = trustedIndex(id, difference, axis.extent + 1);
    Predicate in_run;
    in_run.requireLess(IndexExpr(*axis.variable), length);

    IndexExpr row = trustedIndex(id, start, rows + 1) + IndexExpr(*axis.variable);
    if (node.operands.size() > 2)
      row = trustedIndex(id, pull(node.operands[2], {{position[0], row}, in_run}), rows);
    const int element = pull(node.operands[0], {{position[0], row, position[2]}, in_run});
    const int state = add(id, {.kind = Kind::Reduce,
                               .operands = {element},
                               .index = length,
                               .mask = in_run,
                               .combiner = node.combiner,
                               .along = axis.variable->dependencies});
    return add(id, {.kind = Kind::Part, .operands = {state}});
  }

  int reduce(NodeId id) {
    const Node& node = graph_[id];
    if (!isReduction(bound_, id))
      return add(id, {.value = identityOf(node.combiner, node.part, node.dtype)});
    const int state = stateOf(id);
    const DType part_type = space_.partTypes(space_.operations[state])[node.part];
    const int part =
        add(id, part_type, {.kind = Kind::Part, .operands = {state}, .part = node.part});
    if (part_type == node.dtype) return part;
    return add(id, {.kind = Kind::Elementwise, .operands = {part}, .op = Op::Cast});
  }

  int spelledOut(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    Site element = site;
    Quantities extents;
    for (const int axis : node.axes) {
      extents.push_back(bound_[node.operands[0]].shape[axis].fixed());
      element.position.insert(element.position.begin() + axis, 0);
    }
    llvm::SmallVector<int, max_short_extent> elements;
    for (int64_t number = 0; number < product(extents).value; ++number) {
      for (const auto& [axis, index] : llvm::zip_equal(node.axes, unflatten(number, extents)))
        element.position[axis] = index;
      elements.push_back(pull(node.operands[0], element));
    }
    return spellOutReduction(graph_, id, elements, site.branch, space_);
  }

  /// The parts of one reduction are separate nodes, which share a state here.
  int stateOf(NodeId id) {
    const Node& node = graph_[id];
    const NodeId operand = node.operands[0];
    const Position position = placement_.operands[id];
    const Dependencies along = axesAlong(node, position);
    const int value = pull(operand, {position});
    for (const auto& [number, known] : llvm::enumerate(space_.operations)) {
      if (known.isState() && known.combiner == node.combiner && known.operands[0] == value &&
          known.along == along && graph_[known.node].axes == node.axes &&
          placement_.operands[known.node] == position)
        return static_cast<int>(number);
    }
    Operation state{.kind = Kind::Reduce,
                    .operands = {value},
                    .multiplied_in = node.multiplied_in,
                    .combiner = node.combiner,
                    .along = along};
    if (node.combiner == Combiner::ArgMax || node.combiner == Combiner::ArgMin)
      state.operands.push_back(positionInRow(id, position));
    return add(id, graph_[operand].dtype, std::move(state));
  }

  int positionInRow(NodeId id, const Position& position) {
    const Node& node = graph_[id];
    IndexExpr flat;
    for (const int axis : node.axes)
      flat = flat * bound_[node.operands[0]].shape[axis] + position[axis];
    flat = recombine(flat);
    const DType dtype = flat.max() < std::numeric_limits<int32_t>::max() ? DType::I32 : DType::I64;
    return add(id, dtype, {.kind = Kind::Index, .index = flat});
  }

  const BoundGraph& bound_;
  const Graph& graph_;
  const Segment& segment_;
  Placement placement_;
  IterationSpace& space_;
  std::unordered_set<Site, SiteHash> sites_;
  llvm::DenseMap<std::pair<NodeId, const Site*>, int> known_;
  std::vector<ProductRead> product_reads_;
  /// The buffer that those read.
  int tile_ = -1;
  std::optional<Refusal> refusal_;
};

}  // namespace

std::optional<Refusal> mapOperations(const BoundGraph& bound, const Segment& segment,
                                     Placement placement, IterationSpace& space) {
  return Mapper(bound, segment, std::move(placement), space).run();
}

}  // namespace fusewright
