// A model with the fusions that it has been imported as. Exported for the CLI and for Python, and
// not installed.
#pragma once

#include "fusewright/model.h"
#include "onnx/stages.h"
#include "tooling/tooling.h"

namespace fusewright {

/// Its methods may be called from any thread.
class FUSEWRIGHT_API LoadedModel {
 public:
  explicit LoadedModel(const std::filesystem::path& path, const ModelOptions& options = {});
  explicit LoadedModel(std::span<const std::byte> contents, const ModelOptions& options = {});

  const std::vector<TensorInfo>& inputs() const { return source_.inputs; }
  const std::vector<TensorInfo>& outputs() const { return source_.outputs; }
  /// Whether a call writes into the input with this number.
  bool isWritten(size_t input) const {
    return input < inputs().size() && written_inputs_.contains(inputs()[input].name);
  }

  /// Runs all that comes before the model's last fusion, which for most models is nothing. Gives
  /// the call of that fusion, whose outputs are the model's. It moves on the offset of
  /// `options.random`, so that no two fusions draw the same numbers.
  onnx::StageCall lastCall(const std::vector<Argument>& inputs, RunOptions& options);
  /// The call of the first fusion that these inputs need, or nothing if the inputs' elements decide
  /// which that is. The inputs need no data.
  std::optional<onnx::StageCall> firstCall(const std::vector<Argument>& inputs);
  /// The first call of each fusion that the model runs for these inputs, in order. It runs all of
  /// them but the last.
  std::vector<onnx::StageCall> allCalls(const std::vector<Argument>& inputs,
                                        const onnx::Runner& runner);
  /// The same for a command line, with `engine`. Inputs that it does not give are random.
  std::vector<std::pair<Executable, Call>> callsFor(const CallRequest& request, Engine engine);

  /// The fusion that serves all calls. Throws if the model needs more than one.
  Fusion onlyFusion();
  void synchronize(Place place, void* stream);

 private:
  void start(const ModelOptions& options);
  /// The first stage for all calls whose inputs have their declared shapes, or null if there is
  /// none.
  onnx::StageRef generalStage();
  /// Checks the inputs, stores them in the state, and gives their items.
  onnx::Items receive(const std::vector<Argument>& inputs, onnx::CallState& state) const;
  onnx::StageCall lastCall(const std::vector<Argument>& inputs, const onnx::Runner& runner);

  /// Runs the action, and puts the file's name before the message of its UserError.
  template <class Action>
  auto named(const Action& action) const;

  std::string file_name_;
  /// Its graph has moved into `start_`.
  onnx::Source source_;
  std::set<std::string> written_inputs_;
  std::unique_ptr<onnx::Continuation> start_;
};

/// Runs stages with the place, the stream and the other settings of `options`, which it moves on to
/// new random numbers after each.
FUSEWRIGHT_API onnx::Runner runnerFor(const std::vector<Argument>& inputs, RunOptions& options);

}  // namespace fusewright
