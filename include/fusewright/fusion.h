// A fusion: an immutable graph of tensor operations, and its text form.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fusewright/error.h"

namespace fusewright {

struct Graph;

/// Made by a FusionBuilder or from .fuse text. Copies are cheap.
class FUSEWRIGHT_API Fusion {
 public:
  explicit Fusion(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  const std::string& name() const;
  std::vector<std::string> inputNames() const;
  std::vector<std::string> outputNames() const;

  /// The internal form, which is no part of the public API.
  const Graph& graph() const { return *graph_; }

 private:
  std::shared_ptr<const Graph> graph_;
};

/// Errors name `file_name`, with a line and a column.
FUSEWRIGHT_API Fusion parseFusion(std::string_view text, const std::string& file_name = "<text>");
FUSEWRIGHT_API Fusion loadFusion(const std::filesystem::path& path);

/// .fuse text that parses to the same fusion. Composites, promotion and broadcasts are spelled out.
/// Weights become the first inputs.
FUSEWRIGHT_API std::string printFusion(const Fusion& fusion);

}  // namespace fusewright
