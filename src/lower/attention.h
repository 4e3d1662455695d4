// Lowers what an attention kernel computes around its products. The back end has the skeleton.
#pragma once

#include "indexing/attention_space.h"
#include "lower/kernel.h"
#include "schedule/attention.h"

namespace fusewright {

struct AttentionPieces {
  /// A run of the kernel's statements.
  struct Piece {
    size_t first = 0;
    size_t count = 0;
    /// So many of its first statements are the same for a whole row or key.
    size_t per_row = 0;
    /// The variable that it computes, or -1.
    int result = -1;
    /// The variables that the skeleton must set first, by the `part` of their Scores or Attention
    /// node; -1 for those that it does not use.
    std::array<int, 3> given{-1, -1, -1};
    /// Set if TMA can do the piece's one load: the kernel's tensor map, and the rest of its
    /// BoxSource.
    int tensor_map = -1;
    std::array<IndexExpr, 4> coordinates;
    bool is_paged = false;
  };

  AttentionSchedule schedule;
  /// The values are the keys' first columns, and `value_vector` is empty.
  bool is_latent = false;
  /// `hidden` differs from row to row.
  bool masks_rows = false;

  // The loops, whose variables the skeleton sets. A batch has keys and values of its own, and its
  // rows are the queries that share them. A group is a vector of rows.
  Loop batch;
  Loop row;
  Loop group;
  Loop key;
  /// Over the blocks that share the keys. Where there are several, `output` gets no division by the
  /// sum.
  Loop split;
  /// Over the vectors of a query or a key, and of a value or an output.
  Loop depth_vector;
  Loop width_vector;
  Quantity depth;
  Quantity width;

  /// Each gives one vector, of a row or of a key. The statements for the whole vector come before
  /// those for each lane, of which the wide loads and casts are the first.
  Piece query;
  Piece key_vector;
  Piece value_vector;
  /// For one key and a group or, on a GPU, one row. `hidden` may be empty.
  Piece logit;
  Piece hidden;
  /// As in AttentionSpace. It may be empty.
  Piece may_skip;
  /// For a GPU, as in MaskSummary. Each may be empty.
  Piece hides_all;
  Piece shows_all;
  /// For a GPU: the logit of a key that is not hidden, short of a last factor that all scores
  /// share. Each may be empty.
  Piece visible_logit;
  Piece last_factor;
  /// The stores for one vector of a row.
  Piece output;
};

/// A wide load or cast, which comes before the statements for each lane.
inline bool isWideSource(const Statement& statement) {
  return statement.width > 1 && !does(statement, Operation::Kind::Store);
}

Kernel lowerAttention(const BoundGraph& bound, const AttentionSpace& mapped,
                      const AttentionSchedule& schedule);

}  // namespace fusewright
