#include <gmock/gmock.h>

#include <bit>
#include <filesystem>
#include <set>

#include "fusewright/builder.h"
#include "ir/graph.h"
#include "simplify/simplify.h"
#include "support/dtype.h"
#include "support/error.h"
#include "text/format.h"

namespace fusewright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

bool isNumber(const Node& node) {
  return node.kind == NodeKind::Constant || node.kind == NodeKind::Size;
}

std::string bitsText(const Scalar& value) {
  std::array<uint64_t, 2> bits = {};
  storeScalar(value, dtypeOf(value), bits.data());
  return fmt::format("{}:{:x}:{:x}", value.index(), bits[0], bits[1]);
}

/// Every attribute but the operands, the name and the location.
std::string attributesOf(const Node& node) {
  std::string text = fmt::format(
      "{} {} host={} op={} combiner={} part={} extent={} step={} stream={} value={}", opName(node),
      dtypeName(node.dtype), node.host_scalar, infoOf(node.op).name, combinerName(node.combiner),
      node.part, node.extent.str(), node.step, node.stream, bitsText(node.value));
  text += fmt::format(" groups={} call={} tf32={} pad={}", node.groups, node.call, node.matmul.tf32,
                      node.matmul.pad);
  for (const Extent& extent : node.shape) text += " extent=" + extent.str();
  for (const int axis : node.axes) text += fmt::format(" axis={}", axis);
  return text;
}

/// A listing that shares no code with the printer. Only inputs and numbers may move in a graph
/// without changing it.
std::vector<std::string> listingOf(const Graph& graph) {
  std::vector<std::string> lines;
  std::vector<std::string> labels(graph.size());
  const auto add = [&](NodeId id, std::string line) {
    labels[id] = fmt::format("%{}", lines.size());
    for (const NodeId operand : graph[id].operands) line += fmt::format(" ({})", labels[operand]);
    lines.push_back(line + " " + attributesOf(graph[id]));
  };
  for (const Input& input : graph.inputs)
    add(input.node, input.default_value ? bitsText(*input.default_value) : "");
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (isNumber(graph[id])) {
      labels[id] = attributesOf(graph[id]);
    } else if (graph[id].kind != NodeKind::Input) {
      add(id, "");
    }
  }
  for (const Output& output : graph.outputs) {
    lines.push_back(fmt::format("return {} {} {} {}", labels[output.node],
                                static_cast<int>(output.kind), static_cast<int>(output.layout),
                                output.input));
  }
  lines.push_back(fmt::format("{} nodes, {} streams", graph.size(), graph.random_streams));
  return lines;
}

std::set<std::string> conditionsOf(const Graph& graph) {
  std::set<std::string> conditions;
  for (const Requirement& required : graph.requirements) {
    conditions.insert(fmt::format("{} {} {}", required.left.str(),
                                  static_cast<int>(required.relation), required.right.str()));
  }
  return conditions;
}

Fusion expectRoundTrip(const Fusion& fusion) {
  const std::string text = printFusion(fusion);
  SCOPED_TRACE(text);
  Fusion copy = parseFusion(text);
  verify(copy.graph());
  EXPECT_EQ(listingOf(copy.graph()), listingOf(fusion.graph()));
  EXPECT_THAT(conditionsOf(copy.graph()), IsSupersetOf(conditionsOf(fusion.graph())));
  EXPECT_EQ(copy.graph().default_sizes, fusion.graph().default_sizes);
  EXPECT_EQ(printFusion(copy), text);
  EXPECT_EQ(formatSource(text, "printed.fuse"), text);
  return copy;
}

Fusion returning(const std::string& outputs, std::string_view dtype = "f32") {
  return parseFusion(fmt::format(
      "fusion f[k](x: {0}[n, 8], y: {0}[m, 8], w: {0}[8], r: {0}[], ids: i64[n, 8], s: f64 = 0.1,"
      " i: i64 = -3, on: bool = true, z: c128 = -2j) {{ return {1} }}",
      dtype, outputs));
}

TEST(Print, ReadsWell) {
  EXPECT_EQ(printFusion(parseFusion(R"(fusion f[n = 4](x: bf16[n, 8], w: f32[8]) {
    h = f32(x) * 0.1 - (w + 1)
    return h, sum(exp(-h), axes=[1]), h as column_major
  })")),
            R"(fusion f[n = 4](x: bf16[n, 8], w: f32[8]) {
  t0 = f32(x) * 0.1
  h = t0 - broadcast(w + 1.0, [n, 8])
  out1 = reduce(exp(-h), "sum", axes=[1])
  return h, out1, h_1 = h as column_major
}
)");
}

TEST(RoundTrip, Examples) {
  int count = 0;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(FUSEWRIGHT_SOURCE_DIR "/examples")) {
    if (file.path().extension() != ".fuse") continue;
    const Fusion fusion = loadFusion(file.path());
    EXPECT_EQ(fusion.name(), file.path().stem().string());
    EXPECT_FALSE(fusion.graph().default_sizes.empty()) << fusion.name();
    EXPECT_EQ(expectRoundTrip(fusion).outputNames(), fusion.outputNames());
    ++count;
  }
  EXPECT_GE(count, 12);
}

TEST(RoundTrip, EveryFunctionAndKindOfNode) {
  const std::vector<std::string> cases = {
      "full([k, 2], 1.5, x.dtype), full([], s, f64), iota(k), arange(n), arange(2, k, 3)",
      "rand([n, 2], x.dtype), randn([k]), random_bits([3], i16), random_bits([], i64, stream=7)",
      "cast(x, i8), f8e4m3(x, saturate=true), f32(s), f64(s), host_cast(i, f64), c64(x), bool(x)",
      "broadcast(w, [k, 8]), expand(x, [2, -1, 8]), permute(x, [1, 0]), transpose(x, 0, 1)",
      "reshape(x, [-1, 2]), flatten(x), unflatten(x, 1, [2, 4]), squeeze(unsqueeze(x, 0))",
      "x[1:], x[:k:2], x[::-3], x[-1], x[k], slice(x, 0, -k), narrow(x, 0, 1, k), select(x, 1, 2)",
      "chunk(x, 2)[1], split(x, [3, 5], 1)[1], split(x, 3, 1)[2], flip(x, [0, 1])",
      "unfold(x, 0, 3, 2), unfold(x, 1, k, 1), pad(x, [1, -2, k, 0], -inf), pad_axis(x, 0, 1, 2, "
      "s)",
      "cat([x, y, x]), cat([x, y], 1), stack([x, y]), x + y, x + ids, x * y[:1]",
      "sort(x)[0], argsort(x, 0, true), topk(x, k, 0, stable=false)[0], topk(ids, 1, "
      "largest=false)[1]",
      R"(scatter_reduce(y, 0, ids, 2), index_reduce(x, 1, ids[0], 1, "amin", include_self=false))",
      "cummax(x, 0)[1], cummin(x, 1)[0], logcumsumexp(x, 0), searchsorted(w, x, right=true)",
      "gather(y, 0, ids), index_select(x, 1, ids[0]), embedding(ids, y)",
      "sum(x), prod(x, 0), mean(x, 1, true), amax(x), amin(x), any(x), all(x), logsumexp(x, 0)",
      "argmax(x), argmin(x, 0), var(x, 0), std(x, correction=0), var_mean(x, 1)[1], sum(r)",
      "softmax(x, 0), log_softmax(x, -1), layer_norm(x, 1, w, w, s), rms_norm(x, weight=w)",
      "batch_norm(x), batch_norm(x, w, w, w, w), group_norm(x, 2, w, w)",
      "gelu(x), gelu(x, 'tanh'), dropout(x), dropout(x, s), clamp(x, 0, s), hardtanh(x)",
      "leaky_relu(x), elu(x), softplus(x), nan_to_num(x, nan=1.0)",
      "s * i + n, -scalar(2), scalar(1) + 2, sqrt(2), on & (i < 2), z * z, s, 1, n + 1, r * s",
      "x ** 2, 2 ** x, (-x) ** -x, (x ** x) ** x, x - (x - -1), (x < 1) == (x > 2), x / (n - 1)",
      "grouped_matmul(x, transpose(x, 0, 1), i32(iota(2)), true), matmul(i8(x), i8(w), widen=true)",
      "block_scaled_matmul(f8e4m3(full([2, 4], 1.0)), f8e5m2(full([4, 2], 1.0)), full([2, 1], "
      "2.0), full([1, 1], 3.0))",
      "x ** f32(2), r ** i64(0), x * (scalar(2) + n)",
      "x * 2 into x, w[1:] as view, y as column_major, y, renamed = y",
  };
  for (const char* dtype : {"bf16", "f32", "f64"}) {
    for (const std::string& outputs : cases) {
      const Fusion fusion = returning(outputs, dtype);
      expectRoundTrip(fusion);
      expectRoundTrip(Fusion(std::make_shared<const Graph>(simplify(fusion.graph()))));
    }
  }
}

TEST(RoundTrip, EveryElementwiseOp) {
  const std::vector<std::vector<std::string>> operands = {
      {"x", "s"},
      {"x, w", "x, 3", "-2.5, r", "x, s", "i, 2"},
      {"x, x > 0, 2", "x > 0, x, 2", "x, w, s"}};
  for (const OpInfo& info : opTable()) {
    if (info.takesDType()) continue;
    int accepted = 0;
    for (const char* dtype : {"bool", "u8", "i64", "f16", "f32", "f64", "c64"}) {
      for (const std::string& list : operands[info.arity - 1]) {
        std::optional<Fusion> fusion;
        try {
          fusion = returning(fmt::format("{}({})", info.name, list), dtype);
        } catch (const UserError&) {
          continue;  // The op does not take this dtype.
        }
        expectRoundTrip(*fusion);
        ++accepted;
      }
    }
    EXPECT_GT(accepted, 0) << info.name;
  }
}

TEST(RoundTrip, Bitcasts) {
  expectRoundTrip(
      returning("bitcast(x, i32), bitcast(bitcast(f16(x), i16), bf16), bitcast(s, i64)"));
}

TEST(RoundTrip, TheBitsOfConstants) {
  using Limits = std::numeric_limits<double>;
  const auto payload = std::bit_cast<double>(0xFFF8123400000000);
  const std::vector<Scalar> values = {true,
                                      INT64_MIN,
                                      INT64_MAX,
                                      -0.0,
                                      0.1,
                                      1e300,
                                      Limits::denorm_min(),
                                      -Limits::infinity(),
                                      Limits::quiet_NaN(),
                                      -Limits::quiet_NaN(),
                                      payload,
                                      std::complex<double>(-0.0, payload)};
  FusionBuilder builder("constants");
  int count = 0;
  const auto name = [&] { return fmt::format("v{}", count++); };
  for (const Scalar& value : values) {
    builder.output(name(), builder.scalar(name(), dtypeOf(value), value));
    builder.output(name(), builder.constant(value));
    for (const DType dtype : allDTypes()) {
      const Value constant = cast(builder.constant(value), dtype);
      builder.output(name(), isPacked(dtype) ? broadcast(constant, {4}) : constant);
    }
  }
  expectRoundTrip(builder.build());
}

TEST(RoundTrip, AnyNames) {
  FusionBuilder builder("2 bad\nnames");
  Value x = builder.tensor("n", DType::F32, {Extent::named("n")});
  x = x + builder.tensor("a.b", DType::F32, {}) + builder.tensor("a_b", DType::F32, {});
  for (const char* name : {"return", "f32", "h", "h", "t0", "_", "0", "\xE5\xBD\x92", "exp", "not"})
    x = builder.name(exp(x), name);
  builder.output("as", x);
  builder.output("y:0", x);
  builder.output("y_0", x);
  const Fusion copy = expectRoundTrip(builder.build());
  EXPECT_THAT(copy.inputNames(), ElementsAre("n_1", "a_b_1", "a_b"));
  EXPECT_THAT(copy.outputNames(), ElementsAre("as_", "y_0_1", "y_0"));
}

TEST(Print, RenamesSizesThatTextCannotSpell) {
  FusionBuilder builder("sizes");
  const Extent in = Extent::named("in");
  const Shape shape = {in, Extent::named("in_"), max(in / 2, Extent::named("\xCE\xB1")) * 3};
  builder.output("x", builder.tensor("x", DType::F32, shape));
  const std::string text = printFusion(builder.build());
  EXPECT_THAT(text, HasSubstr("x: f32[in__1, in_, 3 * max(__, in__1 // 2)]"));
  EXPECT_EQ(printFusion(parseFusion(text)), text);
}

TEST(RoundTrip, RequirementsAndStreamsThatNoNodeNeeds) {
  const Fusion fusion = parseFusion(R"(fusion f[k, unused = 3](x: f32[n]) {
    require k in [1, n], "a \"reason\""
    reserve_streams 3
    return x
  })");
  EXPECT_EQ(fusion.graph().random_streams, 3);
  EXPECT_THAT(printFusion(expectRoundTrip(fusion)),
              HasSubstr(R"(require k in [1, n], "a \"reason\"")"));
}

TEST(RoundTrip, ALongUnnamedChain) {
  FusionBuilder builder("chain");
  Value x = builder.tensor("x", DType::F32, {4});
  for (int i = 0; i < 1000; ++i) x = exp(x) + i;
  builder.output("y", x);
  expectRoundTrip(builder.build());
}

}  // namespace
}  // namespace fusewright
