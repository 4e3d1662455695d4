// One page: the graph on the left, and on the right a card for each segment.
#include "explain/report_parts.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"
#include "support/counted.h"

namespace fusewright {
namespace {

// The page has no script, and its policy would stop one, or any request, that got into it.
constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { margin: 0; height: 100vh; display: grid; font: 14px/1.45 system-ui, sans-serif;
  grid-template: auto minmax(0, 1fr) / fit-content(58%) minmax(0, 1fr);
  color: #1b1f24; background: white; overflow-wrap: anywhere }
header { grid-column: span 2; padding: 10px 16px; border-bottom: 1px solid #ccd }
h1 { font-size: 19px } h2 { font-size: 16px } h3 { font-size: 14px; margin: 10px 0 0 }
h1, h2, p, ul, figure { margin: 0 }
ul { padding-left: 20px }
figure, main { overflow: auto; padding: 12px; scroll-padding: 12px }
figure { border-right: 1px solid #ccd }
figcaption, th, .note { color: #59616b; font-weight: normal }
figcaption { width: 0; min-width: 100%; margin-bottom: 8px }
[style] { --pale: hsl(var(--hue) 70% 96%); --fill: hsl(var(--hue) 70% 85%);
  --dark: hsl(var(--hue) 65% 32%) }
svg text { font: 11px monospace; text-anchor: middle; fill: #1b1f24 }
svg text + text { fill: #49515b }
svg path { fill: none; stroke: #8a929c }
svg rect { fill: var(--fill); stroke: var(--dark) }
.band rect { fill: var(--pale); stroke: none }
.band text { font: bold 13px system-ui, sans-serif; text-anchor: start; fill: var(--dark) }
.given rect { fill: white; stroke: #8a929c; stroke-dasharray: 3 2 }
.stored rect, .stored path, .band :target { stroke: var(--dark); stroke-width: 2.5 }
svg a:hover path { stroke: black; stroke-width: 3.5 }
section { margin-bottom: 12px; padding: 8px 12px; background: var(--pale);
  border-left: 6px solid var(--dark) }
section:target { outline: 2px solid var(--dark) }
main a { color: var(--dark) }
.fold { margin: 12px 0; padding-top: 6px; border-top: 2px solid #59616b }
table { border-collapse: collapse; margin: 4px 0 }
th, td { padding: 0 16px 0 0; text-align: left }
summary { cursor: pointer }
pre { margin: 4px 0; padding: 8px; max-height: 70vh; overflow: auto; background: white;
  font-size: 12px }
</style>
)";

constexpr std::string_view legend =
    "<figcaption>A bold box is written to memory, and a dashed one is an input or a number. Click "
    "a box to see its segment.</figcaption>\n";

constexpr size_t listed_slow_segments = 10;

std::string segmentLink(const Folds& folds, int segment) {
  const int shown = folds.shownAs(segment);
  return fmt::format(R"(<a href="#s{}" {}>segment {}</a>)", shown, hueAttribute(shown), segment);
}

std::string accessTable(const KernelReport& kernel) {
  std::string html = "<table><tr><th>Access<th>Tensor<th>Bytes<th>Width\n";
  for (const AccessReport& access : kernel.accesses) {
    html +=
        fmt::format("<tr><td>{}<td>{}<td>{}<td>{}{}\n", access.kind, escaped(access.tensor),
                    bytesText(access.bytes), access.vector_width, access.staged ? ", staged" : "");
  }
  return html + "</table>\n";
}

std::string kernelHtml(const Report& report, size_t number, const KernelReport& kernel) {
  std::string refusals;
  for (const RefusalReport& refusal : kernel.refusals)
    refusals += fmt::format("<li>Not {}: {}\n", refusal.scheduler, escaped(refusal.reason));
  return fmt::format(
      "<h3>Kernel {}: {}</h3>\n<p><code>{}</code>\n<p>{}</p>\n{}"
      "<details><summary>Other schedulers</summary><ul>{}</ul></details>\n"
      "<details><summary>Source</summary><pre>{}</pre></details>\n",
      number, escaped(kernelTitle(kernel)), escaped(kernel.schedule), launchText(report, kernel),
      accessTable(kernel), refusals, escaped(kernel.source));
}

std::string cutsHtml(const Report& report, const Folds& folds, int segment) {
  std::string items;
  for (const CutReport& cut : report.cuts) {
    if (cut.first != segment && cut.second != segment) continue;
    items += fmt::format("<li>{}, which shares {}: {}\n",
                         segmentLink(folds, cut.first == segment ? cut.second : cut.first),
                         escaped(sharedValueText(cut)), escaped(cut.reason));
  }
  return items.empty() ? "" : "<h3>Not merged with</h3>\n<ul>" + items + "</ul>\n";
}

std::string card(const Report& report, const Folds& folds, int number) {
  const SegmentReport& segment = report.segments[number];
  std::string html =
      fmt::format(R"(<section id="s{0}" {1}><h2><a href="#g{0}">Segment {0}</a></h2>)"
                  "\n<p class=\"note\">{2}, writes {3}</p>\n",
                  number, hueAttribute(number), counted(segment.ops.size(), "op"),
                  segment.results.empty() ? "nothing" : escaped(llvm::join(segment.results, ", ")));
  if (const ValueReport& first = report.values[segment.values[0]]; first.op == "opaque")
    html +=
        fmt::format("<p>The host runs '{}', so it merges with nothing.</p>\n", escaped(first.name));
  for (const std::string& source : segment.sources)
    html += fmt::format("<p class=\"note\">From {}</p>\n", escaped(source));
  for (const auto& [kernel_number, kernel] : llvm::enumerate(report.kernels)) {
    if (kernel.segment == number) html += kernelHtml(report, kernel_number, kernel);
  }
  return html + cutsHtml(report, folds, number) + "</section>\n";
}

std::string foldHeading(const Fold& fold) {
  return fmt::format(
      "<h2 class=\"fold\">Segments {} to {} are {} repeats of {}. Only the first is shown.</h2>\n",
      fold.first, fold.end() - 1, fold.count, counted(fold.length, "segment"));
}

/// The segments that take the most time, each together with its repeats.
std::string slowestHtml(const Report& report, const Folds& folds) {
  if (report.times.empty()) return "";
  std::vector<std::pair<double, int>> totals;
  for (int number = 0; number < std::ssize(report.segments); ++number)
    totals.emplace_back(0, number);
  // Kernels that share a launch count as the first of them.
  std::vector<bool> is_counted(report.times.size());
  for (const KernelReport& kernel : report.kernels) {
    if (is_counted.at(kernel.launch)) continue;
    is_counted[kernel.launch] = true;
    totals[folds.shownAs(kernel.segment)].first += report.times[kernel.launch].microseconds;
  }
  std::ranges::sort(totals, std::greater());
  std::string rows;
  for (const auto& [microseconds, segment] :
       llvm::ArrayRef(totals).take_front(listed_slow_segments)) {
    if (microseconds == 0) break;
    const Fold* fold = folds.around(segment);
    rows += fmt::format("<tr><td>{}{}<td>{}<td>{}\n", segmentLink(folds, segment),
                        fold != nullptr ? fmt::format(", {} times", fold->count) : "",
                        timeText(report, microseconds),
                        escaped(llvm::join(report.segments[segment].results, ", ")));
  }
  return "<h2>The slowest segments</h2>\n<table>" + rows + "</table>\n";
}

std::string slowPathsHtml(const Report& report) {
  if (report.slow_paths.empty()) return "";
  std::string items;
  for (const std::string& line : report.slow_paths) items += "<li>" + escaped(line) + "\n";
  return fmt::format("<details><summary>{}</summary><ul>{}</ul></details>\n",
                     counted(report.slow_paths.size(), "slow path"), items);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  llvm::raw_string_ostream stream(html);
  llvm::printHTMLEscaped(text, stream);
  return html;
}

std::string hueAttribute(int segment) {
  // Steps of the golden angle keep any few neighbours far apart.
  return fmt::format(R"(style="--hue:{}")", (210 + segment * 137) % 360);
}

std::string asHtml(const Report& report) {
  std::string html(head);
  html += fmt::format("<title>{}</title>\n<header><h1>{}</h1>\n<p>{}</p></header>\n",
                      escaped(report.fusion), escaped(callText(report)), totalsText(report));
  const Folds folds(report);
  html += fmt::format("<figure>{}{}</figure>\n<main>\n", legend, graphPicture(report, folds));
  html += slowPathsHtml(report) + slowestHtml(report, folds);
  for (int number = 0; number < std::ssize(report.segments); ++number) {
    const Fold* fold = folds.around(number);
    if (fold != nullptr && fold->first == number) html += foldHeading(*fold);
    if (folds.isShown(number)) html += card(report, folds, number);
  }
  return html + "</main>\n</html>\n";
}

}  // namespace fusewright
