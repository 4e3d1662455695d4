// Ties what the builder does to a place in the user's source.
#pragma once

#include "ops/graph_builder.h"
#include "text/diagnostics.h"

namespace fusewright::text {

/// Runs `action`, stamping `location` on the nodes that it adds and the errors that it throws.
template <class Action>
auto buildAt(FusionBuilder& builder, SourceLocation location, const Action& action) {
  GraphBuilder::of(builder).setLocation(location);
  try {
    return action();
  } catch (const SourceError&) {
    throw;
  } catch (const UserError& error) {
    throw SourceError(location, error.what());
  }
}

}  // namespace fusewright::text
