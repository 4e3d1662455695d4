#include "text/rename_sizes.h"

#include <map>

#include "ir/binding.h"
#include "llvm/ADT/STLExtras.h"
#include "sizes/polynomial.h"
#include "text/name_pool.h"

namespace fusewright::text {
namespace {

using Renames = std::map<std::string, std::string>;

Extent renamed(const Extent& extent, const Renames& renames);

Extent renamed(const ExtentAtom& atom, const Renames& renames) {
  if (atom.kind == ExtentAtom::Kind::Name) {
    const auto found = renames.find(atom.text);
    return Extent::named(found == renames.end() ? atom.text : found->second);
  }
  Extent result = renamed(atom.arguments.front(), renames);
  for (const Extent& argument : llvm::drop_begin(atom.arguments)) {
    const Extent next = renamed(argument, renames);
    if (atom.kind == ExtentAtom::Kind::Quotient) result = result / next;
    if (atom.kind == ExtentAtom::Kind::Min) result = min(result, next);
    if (atom.kind == ExtentAtom::Kind::Max) result = max(result, next);
  }
  return result;
}

Extent renamed(const Extent& extent, const Renames& renames) {
  Extent total = 0;
  for (const auto& term : ExtentAlgebra::allTerms(extent)) {
    Extent product = term.coefficient;
    for (const AtomRef& factor : term.factors) product = product * renamed(*factor, renames);
    total = total + product;
  }
  return total;
}

Renames chooseRenames(const Graph& graph) {
  NamePool pool;
  Renames renames;
  for (const std::string& name : sizeNames(graph)) {
    if (!pool.claim(name)) renames.emplace(name, "");
  }
  for (auto& [old_name, new_name] : renames) new_name = pool.make(old_name);
  return renames;
}

}  // namespace

std::optional<Graph> renameInvalidSizes(const Graph& graph) {
  const Renames renames = chooseRenames(graph);
  if (renames.empty()) return std::nullopt;
  Graph copy = graph;
  const auto rename = [&](Extent& extent) { extent = renamed(extent, renames); };
  for (Node& node : copy.nodes) {
    llvm::for_each(node.shape, rename);
    rename(node.extent);
  }
  for (Requirement& requirement : copy.requirements) {
    rename(requirement.left);
    rename(requirement.right);
  }
  return copy;
}

}  // namespace fusewright::text
