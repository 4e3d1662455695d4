// Runs a Loop that is not unrolled: the host runs its body's stages once for each trip.
#pragma once

#include "onnx/stages.h"

namespace fusewright::onnx {

/// The parts of a Loop node. Its inputs are the trip count, the condition, the carried values and
/// the captured ones. Its body has the number of the trip in place of the count. The body's outputs
/// are the condition, the carried values and the pieces of the scan outputs.
struct LoopParts {
  /// Throws if the node and its body do not fit each other.
  explicit LoopParts(const SourceNode& loop);

  static constexpr size_t first_carried_input = 2;

  GraphRef body;
  size_t carried;
  size_t scanned;
};

/// The frame at the start of the loop's body. `around` has the items that the loop reads.
Frame frameOfBody(const SourceNode& loop, const Frame& around);

/// Runs the loop that the stage stopped at, and gives the items of its outputs.
Items runLoop(const Stage& stage, CallState& state);

}  // namespace fusewright::onnx
