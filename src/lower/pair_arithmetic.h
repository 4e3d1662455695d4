// Decodes small quantized weights with 16-bit instructions, each of which takes a pair of lanes.
//
// The builder spells 16-bit arithmetic as an f32 op and a rounding. If both operands are exact in
// 16 bits, the 16-bit instruction gives the same bits. A *code* is an integer with at most 128
// values. It becomes a float without a conversion, by being put into the mantissa of a power of
// two.
#pragma once

#include "lower/tile_program.h"

namespace fusewright {

/// `value` is an f32 operation that is to be rounded to `dtype`. If it is made of codes, this
/// appends operations of `dtype` that give the rounded value, and returns the last of them.
std::optional<int> decodeIn16Bits(const BoundGraph& bound, IterationSpace& space, int value,
                                  DType dtype);

/// Has those operations of a piece take all their lanes at once. runtime/tiles/pairs.cuh does that.
void computeInPairs(Kernel& kernel, const Piece& piece, int lanes);

/// Whether `computeInPairs` has changed the statement.
bool isComputedInPairs(const Statement& statement);

}  // namespace fusewright
