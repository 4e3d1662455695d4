// Cuts a graph into segments that the registry accepts.
#pragma once

#include <vector>

#include "segment/schedule_segment.h"
#include "segment/seed_order.h"

namespace fusewright {

/// Two segments that share a value, and why they are two.
struct Cut {
  int first = 0;
  int second = 0;
  NodeId value = 0;
  Refusal refusal;
};

struct Segmentation {
  /// In an order in which they can run.
  std::vector<Segment> segments;
  std::vector<Cut> cuts;
};

/// Each of `outputs` is a distinct node that is neither an input nor computed on the host.
/// Every write, its first operand, and each check of `checks` is among them.
Segmentation segmentGraph(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs,
                          const DeviceInfo& device, llvm::ArrayRef<SeparateCheck> checks = {});

}  // namespace fusewright
