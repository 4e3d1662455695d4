#include <gmock/gmock.h>

#include <ctime>

#include "fusewright/fusion.h"
#include "ir/graph.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/files.h"
#include "text/functions.h"
#include "text/syntax.h"

namespace fusewright {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

/// The body starts at line 2, column 1.
std::string withBody(const std::string& body) {
  return "fusion f(x: f32[n, 8], a: i32[n], b: i32[n], c: i32[n]) {\n" + body + "\n}\n";
}

Graph parse(const std::string& text) {
  Graph graph = parseFusion(text, "t.fuse").graph();
  verify(graph);
  return graph;
}

Node resultOf(const std::string& expression) {
  const Graph graph = parse(withBody("return " + expression));
  return graph[graph.outputs[0].node];
}

std::string shapeOf(const std::string& expression) {
  std::string text;
  for (const Extent& extent : resultOf(expression).shape)
    text += (text.empty() ? "" : ", ") + extent.str();
  return text;
}

std::string meaningOf(const std::string& expression) {
  return printFusion(parseFusion(withBody("return " + expression)));
}

std::string errorOf(const std::string& text) {
  try {
    parseFusion(text, "t.fuse");
  } catch (const UserError& error) {
    return error.what();
  }
  return "no error";
}

std::string repeat(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(Parse, ReadsTheSignature) {
  const Graph graph = parse(
      "fusion f[n = 1 << 4, k](x: bf16[n, 2 * d], s: f32[], e: f64 = 1 / 8, z: c128 = 1 + 2j,\n"
      "    on: bool = true, i: i64,) { return iota(k) }");
  EXPECT_EQ(graph.name, "f");
  EXPECT_EQ(graph.default_sizes, (Sizes{{"n", 16}}));
  ASSERT_EQ(graph.inputs.size(), 6U);
  EXPECT_EQ(graph[0].shape, (Shape{Extent::named("n"), Extent::named("d") * 2}));
  EXPECT_FALSE(graph[1].host_scalar);
  EXPECT_TRUE(graph[2].host_scalar);
  EXPECT_EQ(graph.inputs[2].default_value, Scalar(0.125));
  EXPECT_EQ(graph.inputs[3].default_value, Scalar(std::complex<double>(1, 2)));
  EXPECT_EQ(graph.inputs[4].default_value, Scalar(true));
  EXPECT_EQ(graph.inputs[5].default_value, std::nullopt);
}

TEST(Parse, ReadsLiterals) {
  const std::vector<std::pair<std::string, Scalar>> cases = {
      {"1_000", int64_t{1000}}, {"0xfF", int64_t{255}},   {"-9223372036854775808", INT64_MIN},
      {"-7 // 2", int64_t{-4}}, {"-7 % 3", int64_t{2}},   {"2 ** 10", int64_t{1024}},
      {"2 ** -1", 0.5},         {"-2 ** 2", int64_t{-4}}, {".5E+1", 5.0},
      {"-0.0", -0.0},           {"5e-324", 5e-324},       {"False", false},
  };
  for (const auto& [text, value] : cases)
    EXPECT_TRUE(sameBits(resultOf(text).value, value)) << text;
}

TEST(Parse, FollowsPythonsPrecedence) {
  EXPECT_EQ(meaningOf("a - b - c"), meaningOf("sub(sub(a, b), c)"));
  EXPECT_EQ(meaningOf("a + b * c"), meaningOf("add(a, mul(b, c))"));
  EXPECT_EQ(meaningOf("a // b % c"), meaningOf("remainder(floor_divide(a, b), c)"));
  EXPECT_EQ(meaningOf("a ** b ** c"), meaningOf("pow(a, pow(b, c))"));
  EXPECT_EQ(meaningOf("-a ** -b * c"), meaningOf("mul(neg(pow(a, neg(b))), c)"));
  EXPECT_EQ(meaningOf("a | b ^ c & a << b + ~c"), meaningOf("a | (b ^ (c & (a << (b + (~c)))))"));
  EXPECT_EQ(meaningOf("a & b == +c"), meaningOf("eq(bitwise_and(a, b), c)"));
}

TEST(Parse, ReadsTheMatrixProductAsPythonDoes) {
  EXPECT_EQ(meaningOf("a @ b"), meaningOf("matmul(a, b)"));
  EXPECT_EQ(meaningOf("a + b @ c"), meaningOf("a + matmul(b, c)"));
  EXPECT_EQ(meaningOf("a * b @ c * a"), meaningOf("matmul(a * b, c) * a"));
  EXPECT_EQ(meaningOf("-a @ b ** c"), meaningOf("matmul(-a, b ** c)"));
  EXPECT_EQ(meaningOf("f32(a) @ x @ x[0]"), meaningOf("matmul(matmul(f32(a), x), x[0])"));
  EXPECT_THAT(errorOf(withBody("return 2 @ x")), StartsWith("t.fuse:2:10: matmul needs axes"));
  EXPECT_THAT(errorOf(withBody("return 2 @ 3")), HasSubstr("matmul needs axes"));
  EXPECT_THAT(errorOf(withBody("return a @ x")), HasSubstr("matmul needs one dtype"));
  EXPECT_THAT(errorOf(withBody("return @ x")), StartsWith("t.fuse:2:8: "));
}

TEST(Parse, FollowsPythonsSubscripts) {
  EXPECT_EQ(shapeOf("x[0]"), "8");
  EXPECT_EQ(shapeOf("x[..., -1]"), "n");
  EXPECT_EQ(shapeOf("x[None, :, None, 1:]"), "1, n, 1, 7");
  EXPECT_EQ(shapeOf("x[..., None]"), "n, 8, 1");
  EXPECT_EQ(shapeOf("x[-1, 1:100:3]"), "3");
  EXPECT_EQ(shapeOf("x[:, 6:1:-2]"), "n, 3");
  EXPECT_EQ(meaningOf("x[:, ::-1]"), meaningOf("flip(x, 1)"));
}

TEST(Parse, UsesSizesAsExtentsAndNumbers) {
  EXPECT_EQ(shapeOf("reshape(x, (x.shape[0], size(x, -1) // 2, -1))"), "n, 4, 2");
  EXPECT_EQ(shapeOf("full(x.shape, 1, x.dtype)"), "n, 8");
  EXPECT_EQ(resultOf("max(n, 1)").extent, max(Extent::named("n"), 1));
  EXPECT_EQ(resultOf("sum(x) / n").dtype, DType::F32);
  EXPECT_EQ(resultOf("1 / sqrt(n)").dtype, DType::F64);
}

TEST(Parse, StampsNamesAndLocations) {
  const Graph graph = parse(withBody("h = exp(x)\nh, g = h + x, h\nreturn h, g"));
  const Node& sum = graph[graph.outputs[0].node];
  EXPECT_EQ(graph.files.front(), "t.fuse");
  EXPECT_EQ(sum.name, "h");
  EXPECT_EQ(sum.location.line, 3);
  EXPECT_EQ(sum.location.column, 10);
  EXPECT_EQ(graph[graph.outputs[1].node].op, Op::Exp);
}

TEST(Parse, NamesOutputsUniquely) {
  const Fusion fusion = parseFusion(withBody("v, m = var_mean(x)\nreturn v, v, -m, x,\n x = m,"));
  EXPECT_THAT(fusion.outputNames(), ElementsAre("v", "v_1", "out2", "x_1", "x"));
}

TEST(Parse, ReadsKindsOfOutputs) {
  const Graph graph =
      parse(withBody("b = b + 1\nreturn -x as column_major, b into b, x[0] as view"));
  EXPECT_EQ(graph.outputs[0].layout, Layout::ColumnMajor);
  EXPECT_EQ(graph.outputs[1].kind, Output::Kind::InPlace);
  EXPECT_EQ(graph.outputs[1].input, 2);
  EXPECT_EQ(graph.outputs[2].kind, Output::Kind::View);
}

TEST(Parse, RecordsRequirements) {
  const Graph graph = parse(withBody("require n + 1 > 4, 'it\\'s short'\nreturn x"));
  ASSERT_EQ(graph.requirements.size(), 1U);
  const Requirement& required = graph.requirements[0];
  EXPECT_EQ(required.relation, Requirement::Relation::AtMost);
  EXPECT_EQ(required.right - required.left, Extent::named("n") - 4);
  EXPECT_EQ(required.reason, "it's short");
}

TEST(Functions, AreAllInTheManual) {
  const std::string manual = readFile(FUSEWRIGHT_SOURCE_DIR "/docs/language.md");
  const auto is_generated = [](const std::string& name) {
    for (const OpInfo& info : opTable()) {
      if (info.name == name) return true;
    }
    return dtypeFromName(name).has_value() || name == "min" || name == "max";
  };
  for (const text::FunctionRow& row : text::functionTable()) {
    if (is_generated(row.signature.substr(0, row.signature.find('(')))) continue;
    EXPECT_NE(manual.find("`" + row.signature + "`"), std::string::npos) << row.signature;
  }
}

struct BadText {
  std::string text;
  std::string place;
  std::string message;
};

void expectError(const std::string& text, const BadText& bad) {
  const std::string error = errorOf(text);
  EXPECT_THAT(error, StartsWith("t.fuse:" + bad.place + ": ")) << bad.text;
  EXPECT_THAT(error, HasSubstr(bad.message)) << bad.text;
}

TEST(Errors, ShowTheLineAndACaret) {
  EXPECT_EQ(errorOf(withBody("  y = sum(x, dim=1)\nreturn y")),
            "t.fuse:2:14: sum() has no parameter 'dim'; write 'axes=', as in "
            "sum(x, axes=[], keepdim=false)\n"
            "  y = sum(x, dim=1)\n"
            "             ^");
}

TEST(Errors, InTheSignature) {
  const std::vector<BadText> cases = {
      {"", "1:1", "expected 'fusion', but found the end of the file"},
      {"fusion f(x) {return x}", "1:11", "expected ':'"},
      {"fusion f(x: float32[n]) {return x}", "1:13", "write 'f32'"},
      {"fusion f(x: f32) {return x}", "1:13", "'f32[]' for a tensor"},
      {"fusion f(x: f32[] = 1) {return x}", "1:21", "a tensor cannot have a default"},
      {"fusion f(x: f32[1.5]) {return x}", "1:17", "expected an extent, but found 1.5"},
      {"fusion f(x: f32[-1]) {return x}", "1:10", "negative"},
      {"fusion f(x: i64 = 0.5) {return x}", "1:10", "'x'"},
      {"fusion f(x: f64, x: f64) {return x}", "1:18", "another input"},
      {"fusion f(n: f64, x: f32[n]) {return x}", "1:10", "also the name of a size"},
      {"fusion f(in: f64) {return 1}", "1:10", "reserved"},
      {"fusion f[n, n]() {return 1}", "1:13", "declared twice"},
      {"fusion f[n = -1]() {return 1}", "1:14", "cannot be negative"},
      {"fusion f() {return 1}\nfusion g() {return 1}", "2:1", "one fusion in each file"},
  };
  for (const BadText& bad : cases) expectError(bad.text, bad);
}

TEST(Errors, InTheBody) {
  const std::vector<BadText> cases = {
      {"y = x", "3:1", "expected 'return'"},
      {"y = x +\nreturn y", "2:8", "use parentheses"},
      {"y = exp(x\nreturn y", "3:1", "close the '(' at line 2, column 8"},
      {"y = x; return y", "2:6", "new line"},
      {"y = a and b\nreturn y", "2:7", "logical_and"},
      {"return a < b < c", "2:14", "do not chain"},
      {"return x.sum()", "2:10", "method"},
      {"return x \xC3\x97 2", "2:10", "non-ASCII"},
      {"return 1.2.3", "2:8", "'1.2.3' is not a number"},
      {"return 9223372036854775808", "2:8", "does not fit in i64"},
      {"return 1e999", "2:8", "does not fit in f64"},
      {"return n // 0", "2:10", "divi"},
      {"return gelu(x, 'tanh)", "2:16", "does not end"},
      {"total = x\nreturn totl", "3:8", "'totl' is not defined; did you mean 'total'?"},
      {"return sofmax(x, 1)", "2:8", "did you mean 'softmax'?"},
      {"return softmax(x)", "2:8", "missing its argument 'axis'"},
      {"return softmax(x, dim=1)", "2:19", "write 'axis='"},
      {"return sum(x, keepdims=true)", "2:15", "did you mean 'keepdim'?"},
      {"return sum(x, 0, axes=1)", "2:18", "'axes' twice"},
      {"return sum(axes=1, x)", "2:20", "without a name"},
      {"return exp(x, x)", "2:15", "too many arguments"},
      {"return sum(x, axes=[n])", "2:21", "expected a constant integer"},
      {"return sum(x, axes=[2])", "2:8", "no axis 2"},
      {"return max(x, 0)", "2:8", "maximum"},
      {"return gelu(x, approximate='fast')", "2:28", "\"tanh\""},
      {"return x[:, :3] + x", "2:17", "broadcast"},
      {"return x & x", "2:10", "f32"},
      {"return x[0, 0, 0]", "2:16", "too many indices"},
      {"return x[..., ...]", "2:15", "only one '...'"},
      {"return x[a]", "2:10", "embedding()"},
      {"return x.shape[2]", "2:16", "a list of 2 has no item 2"},
      {"return var_mean(x)", "2:8", "unpack"},
      {"return cat([[x]])", "2:13", "another list"},
      {"p, q, r = var_mean(x)\nreturn p", "2:1", "3 names"},
      {"require n != 1\nreturn x", "2:11", "cannot use '!='"},
      {"require 2 < 1, 'never'\nreturn x", "2:9", "never"},
      {"return x as nhcw", "2:13", "nhwc"},
      {"return x as nhwc", "2:8", "rank"},
      {"return x into y", "2:15", "'y' is not an input"},
      {"return -x as view", "2:8", "view"},
      {"return y = a, y = b", "2:15", "two outputs"},
  };
  for (const BadText& bad : cases) expectError(withBody(bad.text), bad);
}

TEST(Errors, EveryTruncationOfAFileIsAUserError) {
  const std::string text = readFile(FUSEWRIGHT_SOURCE_DIR "/examples/bert_embeddings.fuse");
  for (size_t length = 0; length <= text.rfind('}'); ++length)
    EXPECT_THAT(errorOf(text.substr(0, length)), StartsWith("t.fuse:")) << length;
}

TEST(Files, MayHaveAnyLineEndsAndComments) {
  const std::string plain =
      printFusion(parseFusion("fusion f(x: f32[n]) {\ny = -x\nreturn y\n}\n"));
  for (const char* text : {
           "fusion f(x: f32[n]) {\r\ny = -x\r\nreturn y\r\n}\r\n",
           "fusion f(x: f32[n]) {\ry = -x # Old.\rreturn y\r}",
           "\xEF\xBB\xBF# \xE5\xBD\x92\nfusion\tf(x:\tf32[n]) {\n\ty = -x # \xFF\xC3\nreturn y}#",
       })
    EXPECT_EQ(printFusion(parseFusion(text)), plain) << text;
  EXPECT_THAT(errorOf("\xEF\xBB\xBF\r\n\r\n\tfuse"), StartsWith("t.fuse:3:2: "));
}

TEST(Files, ThatAreNotTextAreRefused) {
  EXPECT_THAT(errorOf("\xFF\xFE#\0 \0"s), HasSubstr("UTF-16"));
  EXPECT_THAT(errorOf("\0f\0u\0s"s), HasSubstr("UTF-16"));
  EXPECT_THAT(errorOf("\x93NUMPY\x01\0v\0"s), HasSubstr("binary file"));
  EXPECT_THAT(errorOf(std::string((text::max_source_mib << 20) + 1, ' ')), HasSubstr("32 MiB"));
  EXPECT_THROW(loadFusion("/no/such/file.fuse"), UserError);
}

TEST(Limits, DeepNestingIsAnError) {
  constexpr int count = 100000;
  for (const std::string& expression :
       {repeat("(", count), repeat("[", count), repeat("exp(", count), repeat("-", count),
        repeat("x ** ", count), repeat("x[", count), "x" + repeat("[:]", count),
        "x" + repeat(".dtype", count)})
    EXPECT_THAT(errorOf(withBody("return " + expression)), HasSubstr("more than 100 levels"));
  const int deepest = text::max_nesting - 1;
  EXPECT_EQ(resultOf(repeat("exp(", deepest) + "x" + repeat(")", deepest)).op, Op::Exp);
}

TEST(Limits, AnExtentCannotGrowWithoutBound) {
  for (const char* step : {"k = k // 3 + n\n", "k = k * k + 1\n", "k = max(k, n * 3) + k\n"}) {
    EXPECT_THAT(errorOf(withBody("k = n\n" + repeat(step, 100000) + "return k")),
                StartsWith("t.fuse:"));
  }
}

TEST(Limits, ALongChainIsNotNesting) {
  EXPECT_EQ(parse(withBody("return x" + repeat(" + x", 100000))).size(), 100004);
}

TEST(Limits, ManyStatementsAreQuick) {
  std::string body = "v0 = x\n";
  for (int i = 0; i < 100000; ++i) body += fmt::format("v{} = tanh(v{}) * 0.5\n", i + 1, i);
  const std::string text = withBody(body + "return v100000");
  const std::clock_t start = std::clock();
  EXPECT_GT(printFusion(parseFusion(text)).size(), body.size());
  // Anything quadratic would take minutes.
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC);
}

}  // namespace
}  // namespace fusewright
