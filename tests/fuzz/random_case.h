// A random fusion with its sizes, data, strides and schedules, all from one seed.
#pragma once

#include "fuzz/dice.h"
#include "harness/trial.h"

namespace fusewright::fuzz {

/// An input with this prefix holds small whole numbers, whose sum is exact in any order.
constexpr std::string_view whole_prefix = "whole";

struct Case {
  /// Its default sizes are the ones to run with.
  Graph graph;
  /// For each output. The generator keeps nearly all of them exact: it lets no inexact value feed
  /// another op, and rounds what it sums.
  std::vector<Match> matches;
  uint64_t seed = 0;
  bool random_strides = false;
  bool random_schedules = false;
  /// Whether its plan is for a whole class of sizes.
  bool general = false;
  bool batch_invariant = false;
  std::optional<Products> products;
  int sm_count = 0;
};

/// A general case has more named sizes.
Case randomCase(uint64_t seed, bool general);

/// One product, with views and arithmetic around it.
Case randomProduct(uint64_t seed, bool general);

/// Matmuls that a GPU generates, with an epilogue.
Case randomMatmul(uint64_t seed, bool general);
/// The same, with groups of rows or along K.
Case randomGroupedMatmul(uint64_t seed, bool general);

/// Matmuls of a few rows, with quantized weights.
Case randomThinMatmul(uint64_t seed, bool general);

/// One attention, as a composite or written out.
Case randomAttention(uint64_t seed, bool general);
/// Some or all of the gradients of one attention.
Case randomAttentionGradient(uint64_t seed, bool general);

/// Changes the ranges and the typical call of a class that holds the case's sizes.
void randomizeClass(SizeClass& sizes, const Case& test, Dice& dice);

/// Permuted, sliced, reversed, expanded and misaligned, if the case asks for that.
std::vector<Argument> randomArguments(const Case& test);

/// Replaces the schedule with a random valid one, unless it finds none.
void randomizeSchedule(AnySchedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device,
                       Dice& dice);

/// These may be invalid.
TileSchedule randomThinSchedule(Dice& dice);
TileSchedule randomGradientSchedule(const DeviceInfo& device, Dice& dice);
TileSchedule randomTileSchedule(const DeviceInfo& device, Dice& dice);
TileSchedule randomMatmulSchedule(const RuntimeInfo& runtime, const DeviceInfo& device, Dice& dice);

}  // namespace fusewright::fuzz
