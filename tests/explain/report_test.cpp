#include "explain/report.h"

#include <random>
#include <regex>

#include "explain/report_layout.h"
#include "fusewright/builder.h"
#include "harness/fixtures.h"

namespace fusewright {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string pageOf(const Fusion& fusion) {
  return asHtml(explain(fusion, describeCall(fusion, {}), {hasCpuBackEnd()}));
}

/// It has a cut and an opaque call, and everything in it is called `name`.
std::string pageWithNames(const std::string& name) {
  FusionBuilder builder(name);
  const Value x = builder.tensor(name, DType::F32, {64, 512});
  const Value call = builder.opaque(name, {x});
  const Value p = softmax(opaqueResult(call, 0, DType::F32, {64, 512}), 1);
  builder.output(name + "1", p);
  builder.output(name + "2", sum(slice(p, 0, 1, 64), {0}) + sum(x, {0}));
  return pageOf(builder.build());
}

std::string markupOf(const std::string& page) {
  std::string markup;
  std::ranges::copy_if(page, std::back_inserter(markup), [](char c) {
    return std::string_view("<>\"").find(c) != std::string::npos;
  });
  return markup;
}

TEST(Report, SaysWhatAnUnfusedAttentionRequiresAndWhatIsMissing) {
  const Fusion fusion = parseFusion("fusion f(q: f64[8, 16]) { return attention(q, q, q) }");
  EXPECT_THAT(explain(fusion, describeCall(fusion, {}), {.arch = "sm_90"}).slow_paths,
              testing::Contains(testing::ContainsRegex(
                  "runs unfused: it requires a GPU, f64;.* supports a CPU.* lacks a GPU, f64")));
}

std::vector<KernelReport> kernelsOnH100(const char* text) {
  const Fusion fusion = parseFusion(text);
  return explain(fusion, describeCall(fusion, {}), {.arch = "sm_90"}).kernels;
}

int64_t partialBytesOf(const KernelReport& kernel) {
  int64_t bytes = 0;
  for (const AccessReport& access : kernel.accesses)
    bytes += access.tensor == "partial results" ? access.bytes : 0;
  return bytes;
}

TEST(Report, CountsThePartialResultsOfAllBlocks) {
  for (const char* text :
       {"fusion f(x: f32[100000, 64]) { return sum(x, axes=[0]) }",
        "fusion f(q: f16[4, 64], k: f16[9000, 64]) { return attention(q, k, k) }"}) {
    const std::vector<KernelReport> kernels = kernelsOnH100(text);
    ASSERT_EQ(kernels.size(), 2);
    EXPECT_GT(partialBytesOf(kernels[0]), 0);
    EXPECT_EQ(partialBytesOf(kernels[0]), partialBytesOf(kernels[1]));
  }
}

TEST(Report, ShowsWhichOperandsOfAnAttentionAreCopiedInVectors) {
  const std::vector<KernelReport> kernels = kernelsOnH100(
      "fusion f(q: f16[99, 64], k: f16[64, 99]) { return attention(q, transpose(k, 0, 1), q) }");
  std::map<std::string, int> widths;
  for (const AccessReport& access : kernels[0].accesses)
    widths[access.tensor] = access.vector_width;
  EXPECT_EQ(widths.at("'q'"), 8);
  EXPECT_EQ(widths.at("'k'"), 1);
}

TEST(Report, NamesTheLinesOfSegmentsAndCuts) {
  const Fusion fusion = parseFusion(
      "fusion f(x: f32[64, 512]) {\n p = softmax(x, axis=1)\n return sum(p[1:], axes=[0]) }",
      "not\xff.fuse");
  const Report report = explain(fusion, describeCall(fusion, {}), {hasCpuBackEnd()});
  EXPECT_THAT(report.segments.front().sources, testing::ElementsAre("not\xff.fuse:2"));
  EXPECT_EQ(report.cuts.at(0).source, "not\xff.fuse:2");
  EXPECT_THAT(asJson(report), HasSubstr("not\uFFFD.fuse:2"));
}

TEST(Report, OfARunIsForItsArgumentsAndTakesDefaults) {
  if (!hasCpuBackEnd()) GTEST_SKIP();
  const Fusion fusion =
      parseFusion("fusion f(a: f32[n, n], b: f32[n, n], s: f64 = 2.0) { return a + b * s }");
  const Tensor rows(nullptr, DType::F32, {512, 512}, {512, 1});
  const Tensor columns(nullptr, DType::F32, {512, 512}, {1, 512});
  EXPECT_EQ(explainRun(fusion, {rows, rows}, {}).kernels.at(0).name, "fw_pointwise_0_f");
  EXPECT_EQ(explainRun(fusion, {rows, columns}, {}).kernels.at(0).name, "fw_transpose_0_f");
}

TEST(HtmlReport, NamesStayText) {
  const std::string page = pageWithNames("</title><b id=\"x\">&lt;");
  EXPECT_THAT(page, HasSubstr("&lt;/title&gt;&lt;b id=&quot;x&quot;&gt;&amp;lt;"));
  EXPECT_THAT(page, HasSubstr("Not merged with"));
  EXPECT_THAT(page, Not(HasSubstr("<b id")));
  EXPECT_EQ(markupOf(page), markupOf(pageWithNames("plain")));
}

TEST(HtmlReport, ALongNameIsCutBetweenCharacters) {
  EXPECT_THAT(pageWithNames("ääääääääääääääääääää"), HasSubstr(">äääääääääää…<"));
}

TEST(HtmlReport, EveryLinkLeadsIntoThePage) {
  const std::string page = pageWithNames("plain");
  const std::regex link("(href|src)=\"(.)([^\"]*)");
  int links = 0;
  for (std::sregex_iterator found(page.begin(), page.end(), link), end; found != end; ++found) {
    EXPECT_EQ(found->str(2), "#");
    EXPECT_THAT(page, HasSubstr("id=\"" + found->str(3) + "\""));
    ++links;
  }
  EXPECT_GT(links, 10);
}

TEST(HtmlReport, AFusionMayHaveNoSegment) {
  EXPECT_THAT(pageOf(parseFusion("fusion f(x: f32[4]) { return x[1:] as view }")),
              HasSubstr("0 segments"));
}

TEST(GraphLayout, BoxesLieApartAndBelowTheirSources) {
  std::mt19937 random(1);
  std::vector<LayoutBox> boxes(1, {.width = 50});
  for (int box = 1; box < 300; ++box) {
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    boxes.push_back({.band = box / 40, .width = 30 + below(100)});
    for (int count = below(3); count > 0; --count) boxes.back().sources.push_back(below(box));
  }
  const GraphLayout layout = layOut(boxes);
  for (size_t i = 0; i < boxes.size(); ++i) {
    const PlacedBox& placed = layout.boxes[i];
    EXPECT_GE(placed.x, boxes[i].width / 2);
    EXPECT_LE(placed.x + boxes[i].width / 2, layout.width);
    for (const int source : boxes[i].sources) {
      const PlacedBox& from = layout.boxes[source];
      EXPECT_LT(from.row, placed.row);
      EXPECT_GE(from.row + std::ssize(from.wire), placed.row - 1);
    }
    for (size_t j = 0; j < i; ++j) {
      const PlacedBox& other = layout.boxes[j];
      if (boxes[j].band < boxes[i].band) EXPECT_LT(other.row, placed.row);
      if (other.row == placed.row)
        EXPECT_GT(2 * std::abs(other.x - placed.x), boxes[i].width + boxes[j].width);
    }
  }
}

}  // namespace
}  // namespace fusewright
