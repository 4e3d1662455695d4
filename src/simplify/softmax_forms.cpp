#include "simplify/softmax_forms.h"

#include <numbers>
#include <set>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "simplify/find_attention.h"
#include "simplify/source_search.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

bool isMaximum(const Node& node) {
  return node.kind == NodeKind::Reduce &&
         (node.combiner == Combiner::Max ||
          (node.combiner == Combiner::MaxSumExp && node.part == 0));
}

/// Goes back from the second matmul to the logits, and then forward through all their users.
class FormFinder {
 public:
  FormFinder(const Graph& graph, const Uses& uses, NodeId output)
      : graph_(graph),
        uses_(uses),
        output_(output),
        weights_(graph[output].operands[0]),
        keys_(graph[weights_].shape.back()) {}

  OrObstacle<SoftmaxForm> run() && {
    if (const std::optional<AttentionObstacle> obstacle = findLogits()) return *obstacle;
    if (const std::optional<AttentionObstacle> obstacle = findSteps()) return *obstacle;
    return std::move(form_);
  }

 private:
  using Kind = SoftmaxStep::Kind;
  using Problem = AttentionObstacle::Kind;

  /// How far a value with an element for each score has come. `Base2` is the operand of an exp2.
  enum class Stage : uint8_t { Logits, Shifted, Base2, Weights };
  struct State {
    Stage stage = Stage::Logits;
    bool has_sink = false;
  };

  bool isConstantAlongRows(NodeId id) const {
    const Node& node = graph_[id];
    const Node& source = node.kind == NodeKind::Broadcast ? graph_[node.operands[0]] : node;
    return source.rank() == 0 || source.shape.back() == 1;
  }

  bool changesBase(const Node& node) const {
    return node.is(Op::Mul) &&
           uniformValue(graph_, node.operands[1]) == std::numbers::log2e_v<float>;
  }

  /// If the node cuts off the first or the last column, returns how many it cuts off at the start.
  std::optional<int> droppedColumnOf(const Node& node) const {
    if (node.kind != NodeKind::Slice || node.axes[0] != node.rank() - 1 || node.step != 1 ||
        node.shape.back() != keys_ || graph_[node.operands[0]].shape.back() != keys_ + 1)
      return std::nullopt;
    if (node.extent != 0 && node.extent != 1) return std::nullopt;
    return node.extent == 1 ? 1 : 0;
  }

  /// The step, if the node adds the column that is cut off on the way to the second matmul.
  std::optional<SoftmaxStep> appendedSinkOf(const Node& node) const {
    const bool is_pad = node.kind == NodeKind::Pad;
    if (!columns_before_keys_ || (!is_pad && node.kind != NodeKind::Cat) ||
        node.operands.size() != 2 || node.axes[0] != node.rank() - 1)
      return std::nullopt;
    if (is_pad && node.extent != *columns_before_keys_) return std::nullopt;
    const int side = is_pad ? 0 : *columns_before_keys_;
    if (graph_[node.operands[side]].shape.back() != keys_ || node.shape.back() != keys_ + 1)
      return std::nullopt;
    return SoftmaxStep{Kind::AppendSink, node.operands[side], node.operands[1 - side]};
  }

  /// The step that the node may be, to judge by its op and shapes alone. It is no statistic.
  std::optional<SoftmaxStep> stepOf(const Node& node) const {
    if (node.operands.empty()) return std::nullopt;
    const NodeId first = node.operands[0];
    if (node.is(Op::Cast) || node.isClone() || keepsOrder(graph_, node) || changesBase(node))
      return SoftmaxStep{Kind::Keep, first};
    if (node.is(Op::Exp) || node.is(Op::FastExp2)) return SoftmaxStep{Kind::Exponentiate, first};
    if (droppedColumnOf(node)) return SoftmaxStep{Kind::DropSink, first};
    if (!node.is(Op::Sub) && !node.is(Op::Mul) && !node.is(Op::Div)) return appendedSinkOf(node);

    const NodeId second = node.operands[1];
    if (node.is(Op::Mul) && !isConstantAlongRows(second) && isConstantAlongRows(first))
      return SoftmaxStep{Kind::Multiply, second, first};
    if (!isConstantAlongRows(second)) return std::nullopt;
    if (node.is(Op::Sub)) return SoftmaxStep{Kind::Shift, first, second};
    return SoftmaxStep{node.is(Op::Mul) ? Kind::Multiply : Kind::Divide, first, second};
  }

  /// The logits are the earliest value on the way back whose maximum is taken, without its sink.
  std::optional<AttentionObstacle> findLogits() {
    std::optional<NodeId> exponential;
    std::optional<NodeId> logits;
    NodeId id = weights_;
    while (const std::optional<SoftmaxStep> step = stepOf(graph_[id])) {
      const bool scales = step->kind == Kind::Multiply || step->kind == Kind::Divide;
      if (exponential && (scales || step->kind == Kind::Exponentiate)) break;
      if (step->kind == Kind::Exponentiate) exponential = id;
      if (step->kind == Kind::DropSink) columns_before_keys_ = droppedColumnOf(graph_[id]);
      on_the_way_.insert(id);
      id = step->from;
      if (exponential && maximumOf(graph_, uses_, id)) logits = id;
      if (logits && step->kind == Kind::AppendSink) logits = id;
    }
    if (!exponential) return AttentionObstacle{Problem::AfterSoftmax, id};
    if (!logits || graph_[*logits].shape.back() != keys_ || keys_ == 0)
      return AttentionObstacle{Problem::InSoftmax, logits.value_or(id)};
    form_.logits = *logits;
    return std::nullopt;
  }

  /// Any other shift or factor could swamp the logits, or be infinite where a weight is 0.
  bool isMadeFromStatistics(NodeId start) const {
    const auto is_statistic = [&](NodeId id) {
      const auto found = form_.steps.find(id);
      return found != form_.steps.end() && found->second.isStatistic();
    };
    return nearestSource(graph_, start, is_statistic).has_value();
  }

  /// Whether leaving out the cast changes no more than the weights' last bits. Ahead of the shift,
  /// a rounding may merge logits.
  bool mayLeaveOut(const Node& cast, Stage stage) const {
    if (cast.dtype == computeTypeOf(graph_[form_.logits].dtype)) return true;
    const bool is_used_anyway =
        cast.dtype == graph_[output_].dtype || cast.dtype == unwidenedType(graph_, form_.logits);
    return stage != Stage::Logits && is_used_anyway;
  }

  bool hasWholeRows(NodeId id) const {
    const Node& node = graph_[id];
    return node.rank() > 0 && node.shape.back() == (states_.at(id).has_sink ? keys_ + 1 : keys_);
  }

  /// The state of the step's result, or nothing if the step does not fit that of its operand.
  std::optional<State> stateAfter(const Node& node, const SoftmaxStep& step) const {
    if (!states_.contains(step.from)) return std::nullopt;
    const auto [stage, has_sink] = states_.at(step.from);
    const auto state_if = [](bool fits, State state) {
      return fits ? std::optional(state) : std::nullopt;
    };
    if (changesBase(node)) return state_if(stage == Stage::Shifted, {Stage::Base2, has_sink});
    if (step.kind == Kind::Keep)
      return state_if(!node.is(Op::Cast) || mayLeaveOut(node, stage), {stage, has_sink});
    if (step.kind == Kind::Exponentiate) {
      const Stage needed = node.is(Op::Exp) ? Stage::Shifted : Stage::Base2;
      return state_if(stage == needed, {Stage::Weights, has_sink});
    }

    if (!hasWholeRows(step.from)) return std::nullopt;
    if (step.kind == Kind::DropSink)
      return state_if(has_sink && droppedColumnOf(node) == columns_before_keys_, {stage, false});
    if (states_.contains(step.other)) return std::nullopt;
    if (step.kind == Kind::AppendSink)
      return state_if(!has_sink && stage == Stage::Logits, {stage, true});
    if (!isMadeFromStatistics(step.other)) return std::nullopt;
    if (step.kind == Kind::Shift)
      return state_if(stage <= Stage::Shifted, {Stage::Shifted, has_sink});
    return state_if(stage == Stage::Weights, {stage, has_sink});
  }

  std::optional<SoftmaxStep> statisticOf(const Node& node) const {
    if (node.kind != NodeKind::Reduce) return std::nullopt;
    const NodeId from = node.operands[0];
    if (!llvm::ArrayRef(node.axes).equals(graph_[from].rank() - 1) || !hasWholeRows(from))
      return std::nullopt;
    const Stage stage = states_.at(from).stage;
    if (stage == Stage::Weights && node.combiner == Combiner::Sum)
      return SoftmaxStep{Kind::Sum, from};
    if (stage > Stage::Shifted) return std::nullopt;
    if (isMaximum(node)) return SoftmaxStep{Kind::Max, from};
    if (node.combiner == Combiner::MaxSumExp) return SoftmaxStep{Kind::SumOfExponentials, from};
    return std::nullopt;
  }

  bool hasWeights(NodeId id) const {
    return states_.contains(id) && states_.at(id).stage == Stage::Weights;
  }

  AttentionObstacle obstacleAt(NodeId user) const {
    const bool uses_weights =
        llvm::any_of(graph_[user].operands, [&](NodeId id) { return hasWeights(id); });
    if (on_the_way_.contains(user))
      return {uses_weights ? Problem::AfterSoftmax : Problem::InSoftmax, user};
    return {uses_weights ? Problem::UsesWeights : Problem::UsesScores, user};
  }

  std::optional<AttentionObstacle> findSteps() {
    states_[form_.logits] = {};
    const auto& first_users = uses_.users[form_.logits];
    // In ascending order, each node comes after all the steps that it uses.
    std::set<NodeId> waiting(first_users.begin(), first_users.end());
    while (!waiting.empty()) {
      const NodeId id = waiting.extract(waiting.begin()).value();
      if (id == output_) continue;
      const Node& node = graph_[id];
      if (const std::optional<SoftmaxStep> statistic = statisticOf(node)) {
        form_.steps[id] = *statistic;
        continue;
      }
      const std::optional<SoftmaxStep> step = stepOf(node);
      const std::optional<State> state = step ? stateAfter(node, *step) : std::nullopt;
      if (!step || !state) return obstacleAt(id);
      form_.steps[id] = *step;
      states_[id] = *state;
      if (uses_.is_output[id])
        return AttentionObstacle{hasWeights(id) ? Problem::ReturnsWeights : Problem::ReturnsScores,
                                 id};
      waiting.insert(uses_.users[id].begin(), uses_.users[id].end());
    }
    if (hasWeights(weights_) && !states_.at(weights_).has_sink) return std::nullopt;
    return AttentionObstacle{Problem::InSoftmax, weights_};
  }

  const Graph& graph_;
  const Uses& uses_;
  NodeId output_;
  NodeId weights_;
  Extent keys_;
  /// Set if there is a sink: 1 if it is the first column, and 0 if it is the last.
  std::optional<int> columns_before_keys_;
  /// The nodes that lead from the logits to the second matmul.
  std::set<NodeId> on_the_way_;
  /// For the logits, and for the steps that are no statistics.
  std::map<NodeId, State> states_;
  SoftmaxForm form_;
};

}  // namespace

OrObstacle<SoftmaxForm> findSoftmaxForm(const Graph& graph, const Uses& uses, NodeId output) {
  return FormFinder(graph, uses, output).run();
}

std::optional<NodeId> maximumOf(const Graph& graph, const Uses& uses, NodeId id) {
  for (const NodeId user : uses.users[id]) {
    if (isMaximum(graph[user])) return user;
  }
  return std::nullopt;
}

DType unwidenedType(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const bool is_widened =
      node.is(Op::Cast) && node.dtype == DType::F32 && isNarrowFloat(graph[node.operands[0]].dtype);
  return is_widened ? graph[node.operands[0]].dtype : node.dtype;
}

bool keepsOrder(const Graph& graph, const Node& node) {
  if (node.kind != NodeKind::Permute) return node.kind == NodeKind::Reshape;
  const Node& from = graph[node.operands[0]];
  auto order = node.axes;
  llvm::erase_if(order, [&](int axis) { return from.shape[axis] == 1; });
  return llvm::is_sorted(order);
}

}  // namespace fusewright
