// The other ways to write attention, and what `explain` says of those that are not fused.
#include <fmt/format.h>

#include <cmath>
#include <map>

#include "harness/fixtures.h"
#include "harness/test_device.h"
#include "ir/print_graph.h"
#include "plan/passes.h"

namespace fusewright {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

struct NamedForm {
  const char* name;
  /// It makes y from the logits x, the values v, and a sink for each row.
  const char* text;
};

constexpr NamedForm softmax_forms[] = {
    {"DividedLate", "e = exp(x - amax(x, [-1], true))\n y = (e @ v) / sum(e, [-1], true)"},
    {"DividedEarly", "e = exp(x - amax(x, [-1], true))\n y = (e / sum(e, [-1], true)) @ v"},
    {"Undivided", "y = exp(x - amax(x, [-1], true)) @ v"},
    {"LogSumExp", "y = exp(x - logsumexp(x, [-1], true)) @ v"},
    {"LogSoftmax", "y = exp(log_softmax(x, -1)) @ v"},
    {"ShiftedFirst", "y = softmax(x - amax(x, [-1], true), -1) @ v"},
    {"GuardedMaximum",
     "e = exp(x - maximum(amax(x, [-1], true), -1e4))\n"
     "y = (1 / maximum(sum(e, [-1], true), 1e-3) * e) @ v"},
    {"SinkLast", "y = softmax(cat([x, sink], -1), -1)[:, :-1] @ v"},
    {"SinkFirst", "y = softmax(cat([sink, x], -1), -1)[:, 1:] @ v"},
    {"SinkOfZero", "y = softmax(pad(x, [0, 1]), -1)[:, :-1] @ v"},
    {"SinkAndShift",
     "c = cat([x, sink], -1)\n y = softmax(c - amax(c, [-1], true), -1)[:, :-1] @ v"},
    {"SinkInTheSum",
     "top = maximum(amax(x, [-1], true), sink)\n e = exp(x - top)\n"
     "y = (e / (sum(e, [-1], true) + exp(sink - top))) @ v"},
};

Fusion attentionOfForm(DType dtype, const std::string& form) {
  return parseFusion(fmt::format(
      "fusion f(q: {0}[n, 16], k: {0}[m, 16], v: {0}[m, 8], mask: {0}[n, m], sink: {0}[n, 1]) {{\n"
      "x = (q @ transpose(k, 0, 1)) * 0.125 + mask\n {1}\n return y }}",
      dtypeName(dtype), form));
}

/// Multiples of a half, whose products have exact sums.
Tensor smallHalves(DType dtype, const Lengths& shape) {
  return tabulate(dtype, shape,
                  [](int64_t place) { return static_cast<double>(place * place % 7 - 3) / 2; });
}

class AttentionForm : public testing::TestWithParam<NamedForm> {};

TEST_P(AttentionForm, IsFusedAndAgreesWithWhatIsWrittenOnEveryKindOfRow) {
  constexpr int64_t keys = 70;
  constexpr double inf = HUGE_VAL;
  struct RowCase {
    double first_mask, other_masks, sink;
  };
  const std::vector<RowCase> rows{{0, 0, 1},       {-inf, 0, 4},       {0, -inf, -2},
                                  {-inf, -inf, 1}, {-inf, -inf, -inf}, {-3e4, -3e4, -3e4},
                                  {inf, 0, 1},     {NAN, 0, 1},        {0, 0, -inf},
                                  {0, 0, inf},     {0, 0, NAN},        {0, 0, 1e3}};
  const int64_t count = std::ssize(rows);
  for (const DType dtype : {F16, BF16, F32}) {
    if (dtype == F32 && !testsOnCpu()) continue;
    const auto mask_at = [&](int64_t place) {
      const RowCase& row = rows[place / keys];
      return place % keys == 0 ? row.first_mask : row.other_masks;
    };
    Trial trial(attentionOfForm(dtype, GetParam().text).graph(),
                {smallHalves(dtype, {count, 16}), smallHalves(dtype, {keys, 16}),
                 wholeNumbers(dtype, {keys, 8}), tabulate(dtype, {count, keys}, mask_at),
                 tabulate(dtype, {count, 1}, [&](int64_t row) { return rows[row].sink; })},
                closely());
    EXPECT_EQ(trial.run(), std::nullopt) << dtypeName(dtype);
    // The kernels before it bound the scores, for the added mask.
    EXPECT_EQ(schedulersOf(trial.plan()).back(), "attention") << dtypeName(dtype);
  }
}

TEST_P(AttentionForm, StaysAsItIsWrittenIfItCannotBeFused) {
  RewriteContext on_gpu{.guards = SizeGuards({{"n", 9}, {"m", 70}})};
  std::map<std::string_view, std::string> graphs;
  runPasses(attentionOfForm(F32, GetParam().text).graph(), on_gpu,
            [&](std::string_view pass, const Graph& graph) {
              graphs[pass] = GraphPrinter(graph).graphText();
            });
  EXPECT_EQ(graphs.at("fuse attention"), graphs.at("fuse statistics"));
  EXPECT_THAT(on_gpu.slow_paths, ElementsAre(HasSubstr("runs unfused: it requires a GPU, f32")));
}

INSTANTIATE_TEST_SUITE_P(Attention, AttentionForm, testing::ValuesIn(softmax_forms),
                         [](const auto& info) { return info.param.name; });

TEST(AttentionForms, KeepTheirOwnResultsForRowsThatSeeNoKey) {
  // The values are 1 and 3. The first row sees both keys, and the other two see none.
  const auto results = [](const std::string& form) {
    const auto zero = [](int64_t) { return 0; };
    const Trial trial = agreed(
        "fusion f(q: bf16[3, 1], k: bf16[2, 1], v: bf16[2, 1], mask: bf16[3, 1]) {\n"
        "x = q @ transpose(k, 0, 1) + mask\n return " +
            form + " @ v }",
        {tabulate(BF16, {3, 1}, zero), tabulate(BF16, {2, 1}, zero),
         viewOf(tensorOf(BF16, {1, 3}), {2, 1}, {1, 1}),
         viewOf(tensorOf(BF16, {0, -HUGE_VAL, -1e4}), {3, 1}, {1, 1})},
        closely());
    EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
    return elementsOf(trial.outputs()[0]);
  };
  const auto about = [](double value) { return testing::DoubleNear(value, 0.02); };
  EXPECT_THAT(results("softmax(x - amax(x, [-1], true), -1)"), ElementsAre(2, IsNan(), 2));
  // The finite mask swamps the logarithm of the sum, so each weight is 1.
  EXPECT_THAT(results("exp(x - logsumexp(x, [-1], true))"), ElementsAre(about(2), IsNan(), 4));
  EXPECT_THAT(results("softmax(pad(x, [0, 1]), -1)[:, :-1]"), ElementsAre(about(4.0 / 3), 0, 0));
}

TEST(AttentionForms, CancelALargeMaximumThoughTheScoresAreNotRounded) {
  // The one score is 91,325, which bf16 rounds by so much that exp of the error overflows.
  for (const char* weights : {"x - amax(x, [-1], true)", "x - logsumexp(x, [-1], true)"}) {
    const Trial trial = agreed(fmt::format("fusion f(q: bf16[1, 2], v: bf16[1, 1]) {{\n"
                                           "x = q @ transpose(q, 0, 1)\n return exp({}) @ v }}",
                                           weights),
                               {viewOf(tensorOf(BF16, {302, 11}), {1, 2}, {2, 1}),
                                viewOf(tensorOf(BF16, {3}), {1, 1}, {1, 1})},
                               closely());
    EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
    EXPECT_THAT(elementsOf(trial.outputs()[0]), ElementsAre(3));
  }
}

TEST(AttentionForms, MayReturnTheirStatistics) {
  const Trial trial = agreed(
      "fusion f(q: f16[5, 16], k: f16[70, 16]) {\n x = f32(q @ transpose(k, 0, 1)) * 0.125\n"
      "top = amax(x, [-1], true)\n e = exp(x - top)\n return f16(e) @ k, top, sum(e, [-1]) }",
      {smallHalves(F16, {5, 16}), smallHalves(F16, {70, 16})}, closely());
  EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
}

TEST(AttentionForms, MayHaveABiasInEitherMatmul) {
  for (const char* weights : {"softmax(x, -1)", "exp(x - logsumexp(x, [-1], true))"}) {
    const Trial trial = agreed(
        fmt::format("fusion f(q: f16[5, 16], k: f16[70, 16], a: f16[70], b: f16[16]) {{\n"
                    "x = matmul(q, transpose(k, 0, 1), a) * 0.125\n return matmul({}, k, b) }}",
                    weights),
        {smallHalves(F16, {5, 16}), smallHalves(F16, {70, 16}), noise(F16, {70}), noise(F16, {16})},
        closely());
    EXPECT_THAT(schedulersOf(trial.plan()), ElementsAre("attention"));
  }
}

/// `body` has the scores s and their softmax p, and starts in line 4.
std::vector<std::string> slowPathsOf(const std::string& body) {
  const Fusion fusion = parseFusion(
      "fusion f(q: bf16[90, 64], k: bf16[90, 64], v: bf16[90, 32], r: bf16[90, 1]) {\n"
      "s = q @ transpose(k, 0, 1)\n p = softmax(s, -1)\n" +
      body + " }");
  return Program(fusion.graph()).slow_paths;
}

TEST(UnfusedAttention, IsNamedWithItsObstacle) {
  for (const auto& [body, reason] : std::vector<std::pair<const char*, const char*>>{
           {"y = (p * p) @ v\n return y",
            "the attention of 'y' runs unfused: mul (line 4) stands between the softmax and the "
            "second matmul"},
           {"return dropout(p, 0.1) @ v", "dropout (line 4) stands between the softmax and"},
           {"return (p * r) @ v", "mul (line 4) stands between the softmax and"},
           {"return transpose(p, 0, 1) @ v", "permute (line 4) stands between the softmax and"},
           {"return p @ v, p", "the softmax's weights are returned"},
           {"return p @ v, f32(s)", "the scores are returned"},
           {"return p @ v, tanh(s)", "tanh (line 4) also uses the scores"},
           {"return p @ v, p @ k", "matmul (line 4) also uses the softmax's weights"},
           {"return where(p != p, 0, p) @ v, tanh(p)", "tanh (line 4) also uses the softmax's"},
           {"e = exp(s - logsumexp(s, [-1], true))\n return e @ v, amin(e, [0])",
            "min (line 5) also uses the softmax's weights"},
           {"return exp(s - amax(s, [-1], true) - r) @ v", "sub (line 4) is inside the softmax"},
           {"return softmax(flip(s, [1]), -1) @ v", "flip (line 4) stands between the first"},
           {"return softmax(s, 0) @ v", "the softmax is not over the last axis"},
           {"return transpose(v, 0, 1) @ p", "the weights are the right operand"},
           {"return p @ (v * amax(s, [-1], true))", "needs the softmax's maximum or sum before"},
           {"return matmul(p, v, widen=true)", "matmul (line 4) widens its result"}})
    EXPECT_THAT(slowPathsOf(body), ElementsAre(HasSubstr(reason))) << body;
}

TEST(UnfusedAttention, IsNotSeenInOtherUsesOfASoftmax) {
  EXPECT_THAT(slowPathsOf("return p @ v"), IsEmpty());
  // A gate, and the gradient of a cross entropy.
  EXPECT_THAT(slowPathsOf("return (p[:, :1] * q) @ transpose(k, 0, 1)"), IsEmpty());
  EXPECT_THAT(slowPathsOf("return (p - bf16(iota(90) == 3)) @ k"), IsEmpty());
}

}  // namespace
}  // namespace fusewright
