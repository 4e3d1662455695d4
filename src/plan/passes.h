// The rewrites that turn the graph as it was written into the graph that is planned.
#pragma once

#include <string_view>

#include "ir/graph.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Is shown the graph after each pass that ran, with the name of that pass.
using PassObserver = llvm::function_ref<void(std::string_view, const Graph&)>;

/// Runs the list of passes in passes.cpp.
Graph runPasses(const Graph& written, RewriteContext& context, PassObserver observe = nullptr);

/// Runs only the passes that decide which products become part of something else.
Graph runSurveyedPasses(const Graph& written, RewriteContext& context, PassObserver observe);

}  // namespace fusewright
