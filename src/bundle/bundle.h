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

  /// The .fuse text. Each call is checked against it, and is compiled from it if no entry serves.
  std::string source;
  /// The rewritten graph, which the launch plans' node numbers refer to. It is stored because a
  /// later release would rewrite the source differently.
  Graph graph;
  /// The range of every named size that the bundle was compiled for.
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

/// Parses a bundle's source, and takes from `like` what text cannot hold: the weights, and the
/// exact names of the inputs and outputs.
Graph sourceGraphOf(const std::string& source, const Graph& like);

constexpr std::string_view bundle_magic = "fusewright bundle ";

/// Returns the contents of the bundle's file.
std::string encode(const Bundle& bundle);
bool isBundle(std::string_view contents);
/// Throws UserError if the file is damaged, or has a later version than this release reads.
/// It frees the contents as it goes, so that a model's weights are never in memory twice.
Bundle decodeBundle(std::string contents, const std::string& file_name);

}  // namespace fusewright
