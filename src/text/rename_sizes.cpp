#include "text/rename_sizes.h"

#include <map>

#include "ir/binding.h"
#include "llvm/ADT/STLExtras.h"
#include "sizes/extent_algebra.h"
#include "text/name_pool.h"

namespace fusewright::text {
namespace {

using Renames = std::map<std::string, std::string>;

Extent renamed(const Extent& extent, const Renames& renames) {
  return substituted(extent, [&](const std::string& name) {
    const auto found = renames.find(name);
    return Extent::named(found == renames.end() ? name : found->second);
  });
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
