// Turns updates of views of an input into writes straight into that input.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// A functional program updates a part of a tensor from the inside out: it takes a view, makes a
/// changed copy of that view, and puts the copy back. Where such steps lead from an input to the
/// output that is written into it, each innermost step becomes one write whose first operand is the
/// whole tensor, and which goes through the views.
///
/// Any other Overwrite is spelled as a cat or a where, which fuses with its neighbours. The result
/// may have dead and repeated nodes.
Graph composeWrites(const Graph& graph);

}  // namespace fusewright
