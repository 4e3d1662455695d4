// A fusion with its plans and binaries, for stated sizes and chips.
#pragma once

#include <variant>

#include "device/device.h"
#include "plan/argument_facts.h"
#include "plan/launch_plan.h"

namespace fusewright {

/// Its plans are for row-major, aligned tensors that share no memory with one that is written.
struct Bundle {
  struct Entry {
    LaunchPlan launch_plan;
    /// For each launch, an index into Bundle::binaries.
    std::vector<int> binaries;
  };

  /// The plans of one program for one chip.
  struct Section {
    Architecture architecture;
    std::vector<Entry> entries;
    /// The program's graph, if that is not the bundle's `graph`. Both have the same weights.
    std::optional<Graph> graph;
  };

  struct Found {
    const Graph& graph;
    const Entry& entry;
  };

  /// The .fuse file, which a call is checked against, and compiled from if no entry serves it.
  std::string source;
  /// What the launch plans' node numbers refer to. A later compiler would simplify the source
  /// otherwise.
  Graph graph;
  /// For every named size.
  SizeRanges ranges;
  bool batch_invariant = false;
  std::vector<Section> sections;
  std::vector<Binary> binaries;

  const Graph& graphOf(const Section& section) const {
    return section.graph ? *section.graph : graph;
  }
  /// The entry that serves the call, or why none does.
  std::variant<Found, std::string> find(const Device& device, const Sizes& sizes,
                                        llvm::ArrayRef<ArgumentFacts> facts,
                                        bool wants_invariance) const;
};

/// The graph of the bundle's source, with the weights and the names that text cannot hold.
Graph sourceGraphOf(const std::string& source, const Graph& like);

constexpr std::string_view bundle_magic = "fusewright bundle ";

/// The file's contents.
std::string encode(const Bundle& bundle);
bool isBundle(std::string_view contents);
/// Throws UserError if it is damaged, or of a later version.
Bundle decodeBundle(std::string_view contents, const std::string& file_name);

}  // namespace fusewright
