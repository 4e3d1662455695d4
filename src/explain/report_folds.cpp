#include "explain/report_folds.h"

#include <fmt/format.h>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"

namespace fusewright {
namespace {

// A page with fewer segments is easy to read whole.
constexpr int min_segments_to_fold = 24;
// This bounds the search. A transformer's layer has about 20 segments.
constexpr int max_fold_length = 256;

/// A number for each segment, which is the same for those that are alike.
std::vector<int> kindsOfSegments(const Report& report) {
  std::vector<std::string> texts(report.segments.size());
  for (auto [segment, text] : llvm::zip_equal(report.segments, texts)) {
    for (const int id : segment.values) {
      const ValueReport& value = report.values[id];
      const bool is_stored = llvm::is_contained(segment.stored, id);
      // A number's op is its value, which may differ from layer to layer, as a scale does.
      text +=
          fmt::format("{} {} {};", value.operands.empty() ? "" : value.op, value.type, is_stored);
    }
  }
  for (const KernelReport& kernel : report.kernels) texts[kernel.segment] += kernel.schedule;
  llvm::StringMap<int> known;
  std::vector<int> kinds;
  for (const std::string& text : texts)
    kinds.push_back(known.try_emplace(text, known.size()).first->second);
  return kinds;
}

int hiddenBy(const Fold& fold) {
  return fold.length * (fold.count - 1);
}

/// The fold between `first` and `end` that hides the most segments. It may hide none.
Fold largestFold(const std::vector<int>& kinds, int first, int end) {
  Fold best{.count = 1};
  for (int length = 1; length <= std::min(max_fold_length, (end - first) / 2); ++length) {
    // This many segments, up to the current one, are like those that come `length` before them.
    int matches = 0;
    for (int segment = first + length; segment < end; ++segment) {
      matches = kinds[segment] == kinds[segment - length] ? matches + 1 : 0;
      const Fold fold{segment + 1 - matches - length, length, matches / length + 1};
      if (hiddenBy(fold) > hiddenBy(best)) best = fold;
    }
  }
  return best;
}

}  // namespace

Folds::Folds(const Report& report) {
  if (std::ssize(report.segments) < min_segments_to_fold) return;
  const std::vector<int> kinds = kindsOfSegments(report);
  std::vector<std::pair<int, int>> unsearched{{0, static_cast<int>(kinds.size())}};
  while (!unsearched.empty()) {
    const auto [first, end] = unsearched.back();
    unsearched.pop_back();
    const Fold fold = largestFold(kinds, first, end);
    if (hiddenBy(fold) == 0) continue;
    folds_.push_back(fold);
    unsearched.emplace_back(first, fold.first);
    unsearched.emplace_back(fold.end(), end);
  }
  std::ranges::sort(folds_, {}, &Fold::first);
}

const Fold* Folds::around(int segment) const {
  const auto found = std::ranges::upper_bound(folds_, segment, {}, &Fold::end);
  return found != folds_.end() && found->first <= segment ? &*found : nullptr;
}

int Folds::shownAs(int segment) const {
  const Fold* fold = around(segment);
  return fold == nullptr ? segment : fold->first + (segment - fold->first) % fold->length;
}

}  // namespace fusewright
