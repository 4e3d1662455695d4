// A bundle's description as JSON. The names in it are part of the file format.
#pragma once

#include "bundle/bundle.h"
#include "llvm/Support/JSON.h"

namespace fusewright {

/// Leaves out the source, the weights and the binaries, which follow the JSON in the file.
llvm::json::Value descriptionOf(const Bundle& bundle);
/// Throws UserError for a value that is missing or of the wrong type.
Bundle bundleFrom(llvm::StringRef description, int max_nesting);

/// These two store a traced graph by itself, with its source locations. Only the release that wrote
/// such a description reads it.
llvm::json::Value descriptionOf(const Graph& graph);
Graph graphFrom(const llvm::json::Value& description);

}  // namespace fusewright
