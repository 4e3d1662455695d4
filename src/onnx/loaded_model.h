// A model with the fusions that it has been imported as. Exported for the CLI and for Python, and
// not installed.
#pragma once

#include "onnx/import.h"
#include "support/fork_guard.h"
#include "tooling/tooling.h"

namespace fusewright {

/// Its methods may be called from any thread.
class FUSEWRIGHT_API LoadedModel {
 public:
  explicit LoadedModel(const std::filesystem::path& path);

  std::vector<std::string> inputNames() const;
  const std::vector<std::string>& outputNames() const { return source_.outputs; }

  /// It waits for `stream` if it must read an input.
  Executable executableFor(const std::vector<Argument>& inputs, void* stream);
  /// Throws if no one fusion serves all calls.
  Fusion onlyFusion();
  /// With the inputs of a command line, which are random where it gives none.
  std::pair<Executable, Call> callFor(const CallRequest& request);
  void synchronize(Place place, void* stream);

 private:
  std::vector<onnx::Assumption> assumptionsFor(const std::vector<Argument>& inputs,
                                               bool with_shapes, void* stream) const;
  bool suitsShapes(const Executable& version, const std::vector<Argument>& inputs);

  /// Null if it has learnt that more must be assumed.
  const Executable* versionFor(const std::vector<onnx::Assumption>& assumptions);

  std::string file_name_;
  onnx::Source source_;
  ForkSafeMutex mutex_;
  /// What the import needs to know of a call.
  bool needs_shapes_ = false;
  std::set<size_t> needed_inputs_;
  /// By their assumptions.
  std::map<std::string, Executable> versions_;
  /// The results of suitsShapes, by the extents of all inputs.
  std::map<std::vector<int64_t>, bool> suited_;
};

}  // namespace fusewright
