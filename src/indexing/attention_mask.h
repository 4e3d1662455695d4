// Works out what an attention's mask does to a whole span of keys, so that a kernel can skip a
// tile, or its masking, without a look at each score.
#pragma once

#include "indexing/attention_space.h"

namespace fusewright {

struct MaskSummary {
  /// The span runs from the attention's own key to this one.
  const Atom* last_key = nullptr;

  // Operations, or -1.
  /// Holds only if the row sees no key of the span, and hidden keys may be skipped.
  int hides_all = -1;
  /// Holds only if it sees them all. There is none if a part of the mask is not understood.
  int shows_all = -1;
  /// The logit of a key that is not hidden, if that is simpler than the logit of any.
  int visible_logit = -1;
};

/// Adds the summary's operations to the space, which must have a mask.
MaskSummary summarizeMask(AttentionSpace& mapped);

}  // namespace fusewright
