// Runs a graph of torch.compile that needs no Python: it has static shapes, and its fusion only
// reads arguments and makes fresh outputs.
#pragma once

#include <utility>

#include "program.h"

namespace fusewright::python {

class PlainGraph {
 public:
  using ShapeAndStrides = std::pair<std::vector<int64_t>, std::vector<int64_t>>;

  PlainGraph(Program program, std::optional<int> gpu, std::vector<size_t> slots,
             std::vector<ShapeAndStrides> layouts, bool check);

  /// Returns None, without running anything, if an argument would need a copy or a conversion.
  nanobind::object call(const nanobind::tuple& objects) const;

 private:
  std::optional<std::vector<Argument>> borrow(const nanobind::tuple& objects) const;

  Program program_;
  Place place_;
  /// For each input of the fusion, its place among the arguments.
  std::vector<size_t> slots_;
  std::vector<ShapeAndStrides> layouts_;
  bool check_;
};

}  // namespace fusewright::python
