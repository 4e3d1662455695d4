// Each step of a softmax form (see softmax_forms.h) shifts or scales a whole row. So it is enough
// to follow one element of the row, the largest, whose value is called `top` here. With the logits
// x, their maximum m, and s = sum(exp(x - m)):
//
//     ahead of the exponential, a step has the values     x - m + top
//     after it                                            exp(x - m) * top
//     so the sum of the weights is                        s * top
//     and their product with the values v is              matmul(softmax(x), v) * s * top
//
// A sink is one more element that is followed. The steps are applied to both as they are written,
// so a row that is all masked, or has an infinity or a NaN, gives what it gives unfused.
#include "simplify/normalize_attention.h"

#include <map>

#include "ops/graph_builder.h"
#include "ops/operands.h"
#include "simplify/find_attention.h"
#include "simplify/fuse_attention.h"
#include "simplify/simplify.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Rewrites the softmax of one attention, while the graph is copied to a builder node by node.
class FormRewriter {
 public:
  /// `logits` is the copy of the form's logits.
  FormRewriter(const Graph& graph, const SoftmaxForm& form, const Value& logits,
               const std::vector<NodeId>& new_ids)
      : graph_(graph),
        form_(form),
        new_ids_(new_ids),
        logits_(cast(logits, DType::F32)),
        max_(reduce(logits_, Combiner::MaxSumExp, 0, {-1})),
        sum_(reduce(logits_, Combiner::MaxSumExp, 1, {-1})) {
    // This rounding changes nothing yet. But the kernel may leave out those of the scores, and the
    // shifts, which are made from the rounded maximum, must then still cancel it.
    const Value top = cast(cast(max_, unwidenedType(graph, form.logits)), DType::F32);
    rows_.emplace(form.logits, Row{top});
  }

  /// Follows the step `id`. If that is a statistic, returns what replaces it.
  OptionalValue follow(NodeId id) {
    const SoftmaxStep& step = form_.steps.at(id);
    const Row& row = rows_.at(step.from);
    if (step.isStatistic()) return reshape(statisticOf(row, step.kind), graph_[id].shape);
    rows_.emplace(id, rowAfter(row, step, graph_[id]));
    return std::nullopt;
  }

  /// What replaces the second matmul, in f32 and without its bias.
  Value product(Node matmul, const Value& values) const {
    const Node& weights = graph_[matmul.operands[0]];
    const Value factor = reshape(sum_ * rows_.at(matmul.operands[0]).top, columnOf(matmul));
    const Value sees_no_key = reshape(max_ == -infinity, columnOf(matmul));
    const Value plain = reshape(cast(softmax(logits_, -1), weights.dtype), weights.shape);
    matmul.name.clear();
    const Value mean = GraphBuilder::of(values).add(std::move(matmul), {plain, values});
    // Without a key the plain form is NaN, but these weights may be 0, as they are beside a sink.
    return where(sees_no_key, 0, cast(mean, DType::F32)) * factor;
  }

 private:
  using Kind = SoftmaxStep::Kind;

  /// The elements that are followed. They are in f32, and have the shape of `max_`.
  struct Row {
    Value top;
    OptionalValue sink = {};
    bool is_shifted = false;
  };

  static Shape columnOf(const Node& node) {
    Shape column = node.shape;
    column.back() = 1;
    return column;
  }

  /// An operand of `user` that is constant along each row, as one number for each.
  Value perRow(NodeId id, const Node& user) const {
    if (graph_[id].kind == NodeKind::Broadcast) id = graph_[id].operands[0];
    const Value source = cast(GraphBuilder::of(max_).valueOf(new_ids_[id]), DType::F32);
    return reshape(broadcast(source, columnOf(user)), max_.shape());
  }

  Row rowAfter(const Row& row, const SoftmaxStep& step, const Node& node) const {
    if (step.kind == Kind::Keep) return row;
    if (step.kind == Kind::AppendSink) return {row.top, perRow(step.other, node)};
    if (step.kind == Kind::DropSink) return {row.top, std::nullopt, row.is_shifted};
    const auto changed = [&](const Value& element) {
      if (step.kind == Kind::Exponentiate) return exp(element);
      const Value other = perRow(step.other, node);
      if (step.kind == Kind::Shift) return element - other;
      return step.kind == Kind::Multiply ? element * other : element / other;
    };
    return {.top = changed(row.top),
            .sink = row.sink ? OptionalValue(changed(*row.sink)) : std::nullopt,
            .is_shifted = true};
  }

  Value statisticOf(const Row& row, Kind kind) const {
    if (kind == Kind::Sum) return row.sink ? sum_ * row.top + *row.sink : sum_ * row.top;
    Value largest = row.sink ? maximum(row.top, *row.sink) : row.top;
    if (kind == Kind::Max) return largest;
    if (!row.sink && !row.is_shifted) return sum_;
    // As in MaxSumExp, an element of -inf weighs 0 even if the maximum is -inf too.
    const Value shift = where(largest == -infinity, 0, largest);
    const Value of_keys = sum_ * exp(row.top - shift);
    return row.sink ? of_keys + exp(*row.sink - shift) : of_keys;
  }

  const Graph& graph_;
  const SoftmaxForm& form_;
  const std::vector<NodeId>& new_ids_;
  Value logits_;
  Value max_;
  Value sum_;
  /// For the logits, and for the steps that are no statistics.
  std::map<NodeId, Row> rows_;
};

/// Copies a graph, with the given attentions in their plain form. The steps that these replace are
/// copied too, and die.
class AttentionNormalizer {
 public:
  AttentionNormalizer(const Graph& graph, llvm::ArrayRef<WrittenAttention> attentions)
      : graph_(graph), builder_(std::make_shared<GraphBuilder>(graph)), new_ids_(graph.size()) {
    for (const WrittenAttention& attention : attentions) {
      owners_[attention.path.front()] = &attention;
      owners_[attention.output] = &attention;
      if (!attention.form) continue;
      owners_[attention.form->logits] = &attention;
      for (const auto& [id, step] : attention.form->steps) owners_[id] = &attention;
    }
  }

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      std::vector<Value> operands;
      for (const NodeId used : node.operands) operands.push_back(builder_->valueOf(new_ids_[used]));
      builder_->setLocation(node.location);
      const Value value = owners_.contains(id) ? rewritten(id, *owners_.at(id), operands)
                                               : builder_->add(node, operands);
      new_ids_[id] = builder_->idOf(value);
      if (!node.name.empty()) builder_->setName(new_ids_[id], node.name);
    }
    return builder_->finish(new_ids_);
  }

 private:
  Value rewritten(NodeId id, const WrittenAttention& attention, llvm::ArrayRef<Value> operands) {
    const Node& node = graph_[id];
    if (id == attention.output) return secondProduct(attention, operands);
    const bool has_bias = id == attention.path.front() && operands.size() > 2;
    Value copy = has_bias ? biasedScores(node, operands) : builder_->add(node, operands);
    if (!attention.form) return copy;
    if (id == attention.form->logits)
      rewriters_.try_emplace(attention.output, graph_, *attention.form, copy, new_ids_);
    if (!attention.form->steps.contains(id)) return copy;
    return rewriters_.at(attention.output).follow(id).value_or(copy);
  }

  /// The bias is added to the sums before they are rounded, as the matmul adds it.
  Value biasedScores(const Node& node, llvm::ArrayRef<Value> operands) const {
    const Value sums = matmul(cast(operands[0], DType::F32), cast(operands[1], DType::F32));
    return cast(sums + cast(operands[2], DType::F32), node.dtype);
  }

  Value secondProduct(const WrittenAttention& attention, llvm::ArrayRef<Value> operands) const {
    const Node& node = graph_[attention.output];
    Value product = attention.form ? rewriters_.at(attention.output).product(node, operands[1])
                                   : builder_->add(node, operands.take_front(2));
    if (operands.size() > 2) product = product + operands[2];
    return cast(product, node.dtype);
  }

  const Graph& graph_;
  std::shared_ptr<GraphBuilder> builder_;
  std::vector<NodeId> new_ids_;
  /// The attention of each node that is not simply copied.
  std::map<NodeId, const WrittenAttention*> owners_;
  /// By the second matmul.
  std::map<NodeId, FormRewriter> rewriters_;
};

}  // namespace

Graph normalizeAttention(const Graph& graph, RewriteContext& context) {
  std::vector<WrittenAttention> attentions = findAttentionOfAnyForm(graph);
  llvm::erase_if(attentions, [&](const WrittenAttention& attention) {
    return isPlain(graph, attention) || whyNotFused(graph, attention, context);
  });
  if (attentions.empty()) return graph;
  return simplify(AttentionNormalizer(graph, attentions).run());
}

}  // namespace fusewright
