// Runs a fusion on Python's objects. _native.pyi describes the methods.
#pragma once

#include <optional>

#include "api/describe.h"
#include "arrays.h"
#include "call.h"

namespace fusewright::python {

/// What the PyTorch backend gets in place of a tensor, since it may want another shape.
struct Buffer {
  Tensor tensor;

  nanobind::object array() const;
  nanobind::object view(std::vector<int64_t> shape, std::vector<int64_t> strides) const;
};

/// Stands for a row-major array of this shape, which is a tuple, in a call that is only prepared.
Tensor tensorWithoutData(DType dtype, nanobind::handle shape, std::optional<Place> place);

class Program {
 public:
  Program(Executable executable, bool batch_invariant)
      : facts(callingFactsOf(executable.fusion())),
        executable_(std::move(executable)),
        batch_invariant_(batch_invariant) {}

  void prepare(const nanobind::tuple& objects, Sizes sizes, std::optional<Place> place,
               bool wait) const;
  nanobind::tuple explain(const nanobind::tuple& objects, Sizes sizes,
                          std::optional<Place> place) const;
  nanobind::tuple explainArguments(const std::vector<Argument>& arguments, Sizes sizes,
                                   std::optional<Place> place) const;

  nanobind::list call(const nanobind::tuple& objects, std::optional<Sizes> sizes,
                      nanobind::handle seed, bool check) const;
  /// The rest of `call`, for arguments that are already imported from `objects`. `out` has the
  /// objects of `options.outputs`, or None for those that are not given.
  nanobind::list finish(Call&& call, const nanobind::tuple& objects, RunOptions&& options,
                        nanobind::handle seed, const nanobind::tuple& out = {}) const;

  nanobind::list runGraph(nanobind::list& objects, std::optional<int> gpu, Sizes sizes,
                          nanobind::handle seed, nanobind::handle call_opaque, bool check) const;

  /// Runs on the array library's current stream and with its allocator, if it offers them.
  std::vector<Tensor> run(std::vector<Argument> arguments, const ArrayLibrary& library,
                          RunOptions&& options) const;

  /// Runs on PyTorch's current stream and with its tensors as results, so that `exportTorchTensor`
  /// needs no copy.
  std::vector<Tensor> runForTorch(std::vector<Argument> arguments, RunOptions&& options) const;

  const Fusion& fusion() const { return executable_.fusion(); }
  bool isBatchInvariant() const { return batch_invariant_; }
  /// The fusion in the .fuse language.
  std::string text() const { return printFusion(executable_.fusion()); }

  /// Throws the error again, with the name of the input.
  [[noreturn]] void blame(size_t input, const UserError& error) const;

  const CallingFacts facts;
  /// Whether a bad index in PyTorch's tensors on a GPU is a device-side assertion, as in eager.
  bool asserts_for_torch = true;

 private:
  /// For each output, the object that it is written into, or None.
  nanobind::list writtenInputs(nanobind::handle objects) const;
  Access accessTo(size_t input) const;
  /// `from_dlpack` is null if the arguments are PyTorch's.
  nanobind::object exportOutput(size_t output, const Tensor& tensor, const nanobind::tuple& objects,
                                const ArrayLibrary& library, nanobind::handle from_dlpack) const;
  Tensor withoutData(size_t input, nanobind::handle shape, std::optional<Place> place) const;

  Executable executable_;
  bool batch_invariant_;
};

}  // namespace fusewright::python
