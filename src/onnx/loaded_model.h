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

  /// The import that serves a call with these inputs. It waits for `stream` if it must read an
  /// input's elements.
  Executable executableFor(const std::vector<Argument>& inputs, void* stream);
  /// The fusion that serves all calls. Throws if the import depends on a call.
  Fusion onlyFusion();
  /// The executable and the call for a command line. Inputs that it does not give are random.
  std::pair<Executable, Call> callFor(const CallRequest& request);
  void synchronize(Place place, void* stream);

 private:
  std::vector<onnx::Assumption> assumptionsFor(const std::vector<Argument>& inputs,
                                               bool with_shapes, void* stream) const;
  bool suitsShapes(const Executable& version, const std::vector<Argument>& inputs);

  /// The import for these assumptions, which is cached. If an op needs to know more, it records
  /// that in `needs_shapes_` or `needed_inputs_`, and returns null.
  const Executable* versionFor(const std::vector<onnx::Assumption>& assumptions);

  std::string file_name_;
  onnx::Source source_;
  ForkSafeMutex mutex_;
  /// What an import needs to know of a call: the shapes of all inputs, and the elements of some.
  bool needs_shapes_ = false;
  std::set<size_t> needed_inputs_;
  /// The imports so far, keyed by their assumptions.
  std::map<std::string, Executable> versions_;
  /// The results of suitsShapes, keyed by the extents of all inputs.
  std::map<std::vector<int64_t>, bool> suited_;
};

}  // namespace fusewright
