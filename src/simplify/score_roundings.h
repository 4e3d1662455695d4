// Decides whether a fused attention must round its scores as the written-out form does.
#pragma once

#include "simplify/find_attention.h"

namespace fusewright {

/// Whether the function of the scores compares them, or rounds them to whole numbers. The least
/// change in a score can then change a logit by any amount.
bool comparesScores(const Graph& graph, const WrittenAttention& attention);

/// Whether leaving out the roundings of 16-bit scores could change the weights by more than an
/// error in the scores' last bit would.
///
/// Scaling a score, capping it and hiding it with -inf cannot. Adding a finite mask can: in bf16,
/// s - 10000 is -9984 for every small s, so a row that is all masked has equal weights.
bool roundingsMatter(const Graph& graph, const WrittenAttention& attention);

/// Whether anything but zeros and infinities is added to the scores or filled in. Such a term may
/// be as large as -1e9 in a whole row, and `logit - maximum` must then be computed exactly as
/// written.
bool hasFiniteTerms(const Graph& graph, const WrittenAttention& attention);

}  // namespace fusewright
