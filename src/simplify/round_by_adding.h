// Shortens the last steps of a quantization, cast(clamp(round(x) + zero, low, high)), for a CPU.
//
// Each of those steps must allow for any float, and arithmetic bounds such a kernel on a CPU. If
// the three numbers are whole constants, x can be clamped first. Adding 1.5 * 2^23 then rounds it,
// and leaves the integer in the float's low bits. The result is the same for every x.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Whether the graph casts a minimum to an integer of at most 16 bits, as a quantization does.
bool mayQuantize(const Graph& graph);

Graph roundByAdding(const Graph& graph);

}  // namespace fusewright
