#include "text/name_pool.h"

#include "llvm/ADT/StringExtras.h"
#include "support/error.h"
#include "text/lexer.h"

namespace fusewright::text {
namespace {

std::string validName(std::string_view wish) {
  std::string name;
  for (const char c : wish) name += isNameCharacter(c) ? c : '_';
  if (name.empty() || llvm::isDigit(name.front())) name.insert(0, "v");
  return isReserved(name) ? name + '_' : name;
}

}  // namespace

bool NamePool::claim(std::string_view name) {
  return validName(name) == name && taken_.try_emplace(name, 0).second;
}

std::string NamePool::make(std::string_view wish) {
  const std::string stem = validName(wish);
  std::string name = stem;
  while (!claim(name)) name = fmt::format("{}_{}", stem, ++taken_[stem]);
  return name;
}

}  // namespace fusewright::text
