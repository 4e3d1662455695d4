// Runs a fusion on Python's objects. _native.pyi describes the methods.
#pragma once

#include <optional>

#include "api/tooling.h"
#include "arrays.h"
#include "call.h"

namespace fusewright::python {

/// What a host of opaque calls gets in place of an array, since it may want another shape.
struct Buffer {
  Tensor tensor;
  ArrayLibrary library;

  nanobind::object array() const { return library.exportArray(tensor); }
  nanobind::object view(std::vector<int64_t> shape, std::vector<int64_t> strides) const;
};

class Program {
 public:
  explicit Program(const Fusion& fusion)
      : fusion(fusion), facts(callingFactsOf(fusion)), executable_(fusion) {}

  nanobind::list call(const nanobind::tuple& objects, std::optional<Sizes> sizes,
                      nanobind::handle seed, bool check) const;
  /// For arguments that are already imported from `objects`.
  nanobind::list finish(Call call, const nanobind::tuple& objects, RunOptions options,
                        nanobind::handle seed) const;

  nanobind::list runGraph(nanobind::list& objects, nanobind::handle array_type,
                          std::optional<int> gpu, Sizes sizes, nanobind::handle seed,
                          nanobind::handle call_opaque, bool check) const;

  /// Throws the error again, with the name of the input.
  [[noreturn]] void blame(size_t input, const UserError& error) const;

  const Fusion fusion;
  const CallingFacts facts;

 private:
  bool writes(size_t input) const;
  std::vector<Tensor> run(std::vector<Argument> arguments, const ArrayLibrary& library,
                          RunOptions& options) const;

  Executable executable_;
};

}  // namespace fusewright::python
