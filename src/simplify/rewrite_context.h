// What a graph rewrite may know besides the graph, and where it reports what it could not do.
#pragma once

#include <compare>

#include "simplify/size_guards.h"

namespace fusewright {

/// The libraries that run products: oneDNN on a CPU, and cuBLASLt and cuDNN on a GPU.
enum class Libraries : uint8_t { None, Cpu, Gpu };

/// All that a rewrite may know about the device and the mode. Every GPU gets the same graph, and so
/// does every CPU.
struct RewriteTarget {
  bool is_cpu = false;
  bool batch_invariant = false;
  /// Tests set this to give small sorts and scatters the algorithms that are meant for large ones.
  bool specializes_always = false;

  /// The size from which an algorithm pays, which is `usual` outside of such tests.
  int64_t threshold(int64_t usual, int64_t in_tests) const {
    return specializes_always ? in_tests : usual;
  }

  /// A batch-invariant call uses none, since a library's order of summation depends on the shape.
  Libraries libraries() const {
    if (batch_invariant) return Libraries::None;
    return is_cpu ? Libraries::Cpu : Libraries::Gpu;
  }
  auto operator<=>(const RewriteTarget&) const = default;
};

struct RewriteContext {
  RewriteTarget target;
  SizeGuards guards;
  /// A sentence for each op that a rewrite had to leave on a slow path. `explain` shows them.
  std::vector<std::string> slow_paths;
};

}  // namespace fusewright
