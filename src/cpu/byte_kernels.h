// The inner loops of exact products of unsigned by signed bytes, for x86 CPUs with AVX2.
//
// The fastest instruction, vpmaddubsw, adds two products in 16 bits. That saturates only if the two
// signed bytes add up to more than 128 in magnitude, which few pairs of a model's weights do. So
// the steps of a panel are sorted in advance. The *small* ones take that instruction, and the
// others widen their bytes and take vpmaddwd, which adds in 32 bits.
#pragma once

#include <cstdint>

namespace fusewright::cpu {

/// A tile of 4 x 16 sums takes 8 of the 16 vector registers.
constexpr int byte_tile_rows = 4;
/// The terms in a word of a matmul's panels.
constexpr int byte_step_terms = 4;

struct ByteRows {
  const uint8_t* first = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
};

/// Copies the first `length` bytes of each row.
void copyByteRows(const ByteRows& rows, int64_t length, uint8_t* to, int64_t to_stride);

struct BytePanel {
  const int8_t* elements = nullptr;
  int64_t steps = 0;
  /// As orderSteps writes it.
  const int32_t* order = nullptr;
};

/// Writes `steps` + 1 numbers: the count of small steps, those steps, and then the others.
void orderSteps(const int8_t* panel, int64_t steps, int32_t* order);

/// Each row of `sums` gets `columns` elements, which is at most 16.
void multiplyByPanel(const ByteRows& rows, const BytePanel& panel, int64_t columns, int32_t* sums,
                     int64_t sums_stride);

/// Neighbouring positions of a depthwise convolution.
struct DepthwiseRun {
  /// The pixel under each tap at the first position. Their count is even.
  const uint8_t* const* taps = nullptr;
  int64_t tap_count = 0;
  int64_t channels = 0;
  /// How far each tap moves from one position to the next.
  int64_t step = 0;
  int64_t positions = 0;
};

/// At each position, sums[c] is the sum over t of taps[t][c] times weight [t, c]. The weights are
/// widened panels of 16 channels, with pairs of taps as their words. The last panel has the last 16
/// channels, so it may overlap the one before.
void sumTaps(const DepthwiseRun& run, const int16_t* panels, int32_t* sums);

}  // namespace fusewright::cpu
