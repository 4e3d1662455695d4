// To add a function, add a row to namedFunctions and to docs/language.md.

#include "text/functions.h"

#include <array>
#include <bit>
#include <tuple>
#include <utility>

#include "ir/casts.h"
#include "ir/faults.h"
#include "ir/graph_builder.h"
#include "ir/operands.h"
#include "llvm/ADT/STLExtras.h"
#include "support/dtype.h"
#include "text/diagnostics.h"
#include "text/literals.h"
#include "text/operators.h"

namespace fusewright::text {

template <>
GeluApproximation as(const Term& term) {
  const auto name = as<std::string>(term);
  if (name == "none") return GeluApproximation::None;
  if (name == "tanh") return GeluApproximation::Tanh;
  throwAt(term.location, R"(gelu has no approximation {}; use "none" or "tanh")", inQuotes(name));
}

template <>
Fault as(const Term& term) {
  const auto name = as<std::string>(term);
  const auto* found = llvm::find(fault_names, name);
  if (found == fault_names.end())
    throwAt(term.location, R"(there is no error {}; use "value", "index" or "zero_division")",
            inQuotes(name));
  return static_cast<Fault>(found - fault_names.begin());
}

template <>
Combiner as(const Term& term) {
  const auto name = as<std::string>(term);
  std::string known;
  for (int i = 0; i <= static_cast<int>(Combiner::MaxSumExp); ++i) {
    const auto combiner = static_cast<Combiner>(i);
    if (combinerName(combiner) == name) return combiner;
    known += fmt::format(R"( "{}")", combinerName(combiner));
  }
  throwAt(term.location, "there is no combiner {}; use one of{}", inQuotes(name), known);
}

namespace {

using Terms = llvm::ArrayRef<Term>;
using Build = decltype(FunctionRow::build);

// Turning C++ functions into rows: each term is converted to the type of its parameter.

Term::Content contentOf(const std::vector<Value>& values) {
  std::vector<Term> items;
  items.reserve(values.size());
  for (const Value& value : values) items.push_back({value});
  return listTerm(std::move(items), {}).content;
}

Term::Content contentOf(const std::pair<Value, Value>& pair) {
  return contentOf(std::vector<Value>{pair.first, pair.second});
}

Term::Content contentOf(const AttentionResults& results) {
  return contentOf(std::vector<Value>{results.output, results.lse, results.max_logits});
}

template <class Result>
Term::Content contentOf(const Result& result) {
  return result;
}

template <class... Parameters, class Function, size_t... indices>
Term::Content convertAndCall(const Function& function, Terms terms,
                             std::index_sequence<indices...> /*indices*/) {
  FW_INVARIANT(terms.size() == sizeof...(Parameters), "a signature does not fit its function");
  // Braces convert from left to right, so the first bad argument is the one that is reported.
  const std::tuple<std::decay_t<Parameters>...> arguments{
      as<std::decay_t<Parameters>>(terms[indices])...};
  return contentOf(function(std::get<indices>(arguments)...));
}

template <class Result, class... Parameters>
Build wrap(Result (*function)(Parameters...)) {
  return [function](FusionBuilder&, Terms terms) {
    return convertAndCall<Parameters...>(function, terms, std::index_sequence_for<Parameters...>());
  };
}

/// The first operand may be a literal, which alone would not tell the function its fusion.
template <class Result, class... Parameters>
Build wrap(Result (*function)(const Value&, Parameters...)) {
  return [function](FusionBuilder& builder, Terms terms) {
    const Value x = GraphBuilder::of(builder).adopt(as<Value>(terms.front()));
    const auto bound = [&](const auto&... rest) { return function(x, rest...); };
    return convertAndCall<Parameters...>(bound, terms.drop_front(),
                                         std::index_sequence_for<Parameters...>());
  };
}

template <class... Parameters, class Function>
Build wrapWithBuilder(Function function) {
  return [function](FusionBuilder& builder, Terms terms) {
    const auto bound = [&](const auto&... rest) { return std::invoke(function, builder, rest...); };
    return convertAndCall<Parameters...>(bound, terms, std::index_sequence_for<Parameters...>());
  };
}

template <class Result, class... Parameters>
Build wrap(Result (FusionBuilder::*method)(Parameters...)) {
  return wrapWithBuilder<Parameters...>(method);
}

template <class Result, class... Parameters>
Build wrap(Result (*function)(FusionBuilder&, Parameters...)) {
  return wrapWithBuilder<Parameters...>(function);
}

// Functions that differ from the builder's.

Value makeScalar(FusionBuilder& builder, const Value& number) {
  if (!isHostScalar(number)) throwUserError("scalar() was given a tensor; give a number or a size");
  return GraphBuilder::of(builder).adopt(number);
}

Value castTo(FusionBuilder& builder, const Value& x, DType dtype, bool saturate) {
  GraphBuilder& graph = GraphBuilder::of(builder);
  return saturate ? saturatingCast(graph.adopt(x), dtype) : castToTensor(graph, x, dtype);
}

Scalar floatFromBits(int64_t bits) {
  return std::bit_cast<double>(bits);
}

Extent sizeOfAxis(const Value& x, int axis) {
  return x.shape()[checkedAxis(x, axis)];
}

Term::Content extreme(Terms terms, bool is_max) {
  if (!terms[0].get<Extent>() || !terms[1].get<Extent>()) {
    throwUserError(
        "{0}() takes two extents; use {0}imum(a, b) for two values, and a{0}(x, axes) "
        "to reduce",
        is_max ? "max" : "min");
  }
  const auto a = as<Extent>(terms[0]);
  const auto b = as<Extent>(terms[1]);
  return is_max ? max(a, b) : min(a, b);
}

Value arangeOf(FusionBuilder& builder, const Extent& start, const std::optional<Extent>& stop,
               int64_t step) {
  return stop ? builder.arange(start, *stop, step) : builder.arange(0, start, step);
}

std::vector<Value> splitBy(const Value& x, const Term& lengths, int axis) {
  if (lengths.get<Term::List>()) return split(x, as<Shape>(lengths), axis);
  return splitEvery(x, as<int64_t>(lengths), axis);
}

std::vector<FunctionRow> namedFunctions() {
  using PadAxes = Value (*)(const Value&, const Shape&, const Value&);
  using PadAxis = Value (*)(const Value&, int, const Extent&, const Extent&, const Value&);
  return {
      {"size(x, axis)", wrap(sizeOfAxis)},
      {"min(a, b=None)", [](FusionBuilder&, Terms terms) { return extreme(terms, false); }},
      {"max(a, b=None)", [](FusionBuilder&, Terms terms) { return extreme(terms, true); }},
      {"scalar(number)", wrap(makeScalar)},
      {"f64_from_bits(bits)", wrap(floatFromBits)},

      {"full(shape, value, dtype=f32)", wrap(&FusionBuilder::full)},
      {"iota(extent)", wrap(&FusionBuilder::iota)},
      {"arange(start, stop=None, step=1)", wrap(arangeOf)},
      {"rand(shape, dtype=f32)", wrap(&FusionBuilder::rand)},
      {"randn(shape, dtype=f32)", wrap(&FusionBuilder::randn)},
      {"random_bits(shape, dtype, stream=None)", wrap(&FusionBuilder::randomBits)},

      {"cast(x, dtype, saturate=false)", wrap(castTo)},
      {"host_cast(x, dtype)", wrap(hostCast)},

      {"broadcast(x, shape)", wrap(broadcast)},
      {"expand(x, shape)", wrap(expand)},
      {"permute(x, axes)", wrap(permute)},
      {"transpose(x, first, second)", wrap(transpose)},
      {"reshape(x, shape)", wrap(reshape)},
      {"flatten(x, first=0, last=-1)", wrap(flatten)},
      {"unflatten(x, axis, shape)", wrap(unflatten)},
      {"squeeze(x, axes=[])", wrap(squeeze)},
      {"unsqueeze(x, axis)", wrap(unsqueeze)},
      {"slice(x, axis, start=None, stop=None, step=1)", wrap(slice)},
      {"narrow(x, axis, start, length, step=1)", wrap(narrow)},
      {"select(x, axis, index)", wrap(fusewright::select)},
      {"chunk(x, chunks, axis=0)", wrap(chunk)},
      {"split(x, lengths, axis=0)", wrap(splitBy)},
      {"flip(x, axes)", wrap(flip)},
      {"unfold(x, axis, size, step)", wrap(unfold)},

      {"pad(x, amounts, value=0)", wrap(static_cast<PadAxes>(pad))},
      {"pad_axis(x, axis, before, after, value=0)", wrap(static_cast<PadAxis>(pad))},
      {"cat(pieces, axis=0)", wrap(cat)},
      {"stack(pieces, axis=0)", wrap(stack)},
      {"gather(x, axis, index)", wrap(gather)},
      {"index_select(x, axis, index)", wrap(indexSelect)},
      {"embedding(ids, weight)", wrap(embedding)},
      {"scatter(x, axis, index, source)", wrap(scatter)},
      {"index_copy(x, axis, index, source)", wrap(indexCopy)},
      {"overwrite(x, view, source)", wrap(overwrite)},
      {R"(with_check(x, condition, message, error="value"))", wrap(withCheck)},

      {"sum(x, axes=[], keepdim=false)", wrap(sum)},
      {"prod(x, axes=[], keepdim=false)", wrap(prod)},
      {"mean(x, axes=[], keepdim=false)", wrap(mean)},
      {"amax(x, axes=[], keepdim=false)", wrap(amax)},
      {"amin(x, axes=[], keepdim=false)", wrap(amin)},
      {"any(x, axes=[], keepdim=false)", wrap(any)},
      {"all(x, axes=[], keepdim=false)", wrap(all)},
      {"logsumexp(x, axes=[], keepdim=false)", wrap(logsumexp)},
      {"argmax(x, axis=None, keepdim=false)", wrap(argmax)},
      {"argmin(x, axis=None, keepdim=false)", wrap(argmin)},
      {"var(x, axes=[], keepdim=false, correction=1)", wrap(var)},
      {"std(x, axes=[], keepdim=false, correction=1)", wrap(stddev)},
      {"var_mean(x, axes=[], keepdim=false, correction=1)", wrap(varMean)},
      {"reduce(x, combiner, part=0, axes=[])", wrap(fusewright::reduce)},
      {"opaque(label, operands=[])",
       [](FusionBuilder& builder, Terms terms) -> Term::Content {
         const auto label = as<std::string>(terms[0]);
         return builder.opaque(label, as<std::vector<Value>>(terms[1]));
       }},
      {"opaque_result(call, part, dtype, shape)", wrap(opaqueResult)},
      {"cumsum(x, axis)", wrap(cumsum)},
      {"cumprod(x, axis)", wrap(cumprod)},

      {"matmul(a, b, bias=None)", wrap(matmul)},
      {"convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
       wrap(convolution)},

      {"softmax(x, axis)", wrap(softmax)},
      {"log_softmax(x, axis)", wrap(logSoftmax)},
      {"layer_norm(x, axes=-1, weight=None, bias=None, eps=1e-5)", wrap(layerNorm)},
      {"rms_norm(x, axes=-1, weight=None, eps=None)", wrap(rmsNorm)},
      {"batch_norm(x, running_mean=None, running_var=None, weight=None, bias=None, eps=1e-5)",
       wrap(batchNorm)},
      {"group_norm(x, num_groups, weight=None, bias=None, eps=1e-5)", wrap(groupNorm)},

      {"attention(q, k, v, mask=None, causal=false, scale=None)", wrap(attention)},
      {"attention_with_lse(q, k, v, mask=None, causal=false, scale=None)", wrap(attentionWithLse)},
      {"paged_attention(q, k_cache, v_cache, block_table, lengths, causal=false, scale=None)",
       wrap(pagedAttention)},
      {"sparse_attention(q, k, v, indices, lengths=None, sink=None, scale=None)",
       wrap(sparseAttention)},

      {R"(gelu(x, approximate="none"))", wrap(gelu)},
      {R"(gelu_backward(grad, x, approximate="none"))", wrap(geluBackward)},
      {"dropout(x, p=0.5)", wrap(dropout)},
      {"clamp(x, min=None, max=None)", wrap(fusewright::clamp)},
      {"hardtanh(x, min_val=-1, max_val=1)", wrap(hardtanh)},
      {"leaky_relu(x, negative_slope=0.01)", wrap(leakyRelu)},
      {"elu(x, alpha=1.0)", wrap(elu)},
      {"softplus(x, beta=1.0, threshold=20.0)", wrap(softplus)},
      {"nan_to_num(x, nan=0.0, posinf=None, neginf=None)", wrap(nanToNum)},
  };
}

/// Builds an elementwise op from operands that may all be literals.
Value applyToTerms(FusionBuilder& builder, Op op, llvm::ArrayRef<Term> operands) {
  llvm::SmallVector<Value, 3> values;
  for (const Term& operand : operands) values.push_back(as<Value>(operand));
  // Literals alone would not tell the op which fusion it belongs to.
  if (llvm::none_of(values, GraphBuilder::nodeOf))
    values[0] = GraphBuilder::of(builder).adopt(values[0]);
  return fusewright::apply(op, values);
}

FunctionRow elementwiseRow(const OpInfo& info) {
  const auto parameters = std::to_array<std::string_view>({"x", "a, b", "a, b, c"});
  const auto build = [op = info.op](FusionBuilder& builder, Terms terms) -> Term::Content {
    // This is how a complex literal with any two parts is spelled.
    if (op == Op::Complex) {
      if (auto literal = foldOperator(op, terms)) return std::move(*literal);
    }
    return applyToTerms(builder, op, terms);
  };
  return {fmt::format("{}({})", info.name, parameters.at(info.arity - 1)), build};
}

FunctionRow castRow(DType dtype) {
  const auto build = [dtype](FusionBuilder& builder, Terms terms) -> Term::Content {
    const auto x = as<Value>(terms[0]);
    return castTo(builder, x, dtype, as<bool>(terms[1]));
  };
  return {fmt::format("{}(x, saturate=false)", dtypeName(dtype)), build};
}

std::vector<FunctionRow> allFunctions() {
  std::vector<FunctionRow> rows = namedFunctions();
  for (const OpInfo& info : opTable()) {
    if (info.op != Op::Cast) rows.push_back(elementwiseRow(info));
  }
  for (const DType dtype : allDTypes()) rows.push_back(castRow(dtype));
  return rows;
}

}  // namespace

const std::vector<FunctionRow>& functionTable() {
  static const std::vector<FunctionRow> table = allFunctions();
  return table;
}

Term::Content applyOperator(FusionBuilder& builder, std::string_view symbol,
                            llvm::ArrayRef<Term> operands) {
  const Operator* row = findOperator(symbol, static_cast<int>(operands.size()));
  FW_INVARIANT(row != nullptr, "there is no operator {}", inQuotes(symbol));
  if (std::optional<Term::Content> folded = foldOperator(row->op, operands))
    return std::move(*folded);
  return applyToTerms(builder, row->op, operands);
}

}  // namespace fusewright::text
