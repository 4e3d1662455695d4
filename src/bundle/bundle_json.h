// A bundle's description as JSON. The names in it are part of the file format.
#pragma once

#include "bundle/bundle.h"
#include "llvm/Support/JSON.h"

namespace fusewright {

/// Without the source and the binaries, which are no text.
llvm::json::Value descriptionOf(const Bundle& bundle);
/// Throws UserError for a value that is missing or of the wrong type.
Bundle bundleFrom(const llvm::json::Value& description);

/// A traced graph by itself, with its source locations, for a cache that this release reads.
llvm::json::Value descriptionOf(const Graph& graph);
Graph graphFrom(const llvm::json::Value& description);

}  // namespace fusewright
