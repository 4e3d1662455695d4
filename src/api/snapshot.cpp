#include "api/snapshot.h"

#include "bundle/bundle_json.h"
#include "llvm/Support/FormatVariadic.h"
#include "support/error.h"

namespace fusewright {

std::string snapshotOf(const Fusion& fusion) {
  return llvm::formatv("{0}", descriptionOf(fusion.graph()));
}

Fusion restoreFusion(const std::string& snapshot) {
  llvm::Expected<llvm::json::Value> description = llvm::json::parse(snapshot);
  if (!description)
    throwUserError("a stored fusion is damaged: {}", llvm::toString(description.takeError()));
  return Fusion(std::make_shared<const Graph>(graphFrom(*description)));
}

}  // namespace fusewright
