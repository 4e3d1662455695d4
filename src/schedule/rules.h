// Validity checks that read as lists of rules.
#pragma once

#include <optional>
#include <string>

#include "llvm/ADT/STLExtras.h"

namespace fusewright {

struct Rule {
  bool holds = false;
  const char* what = nullptr;
};

inline std::optional<std::string> firstBroken(std::initializer_list<Rule> rules) {
  for (const Rule& rule : rules) {
    if (!rule.holds) return rule.what;
  }
  return std::nullopt;
}

inline bool isOneOf(int value, std::initializer_list<int> choices) {
  return llvm::is_contained(choices, value);
}

}  // namespace fusewright
