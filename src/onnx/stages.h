// Runs a graph stage by stage, and keeps the stages that it has imported.
//
// The stages of a graph form a tree, which grows as calls need it. A Continuation is the rest of
// the graph from one point on. It has a Stage for each kind of values that calls have brought
// there, such as one for each branch of an If. Each Stage has the Continuation that follows it.
#pragma once

#include "onnx/call_state.h"
#include "onnx/import.h"
#include "support/fork_guard.h"

namespace fusewright::onnx {

struct Stage;
using StageRef = std::shared_ptr<const Stage>;

/// Its methods may be called from any thread.
class Continuation {
 public:
  explicit Continuation(Frame frame) : frame_(std::move(frame)) {}

  const Frame& frame() const { return frame_; }

  /// The stage for a call that brings the items `arrived`, and has these sizes.
  StageRef stageFor(const Items& arrived, const Sizes& sizes);
  /// The stage that assumes nothing about the sizes, or null if an op needs their values.
  StageRef generalStage(const Items& arrived);
  /// Adds the executables of all the stages from here on.
  void collect(std::vector<Executable>& executables);

 private:
  /// One import of the frame.
  struct Version {
    /// All that the import knew of the arrived items, and the sizes that it took as constants.
    Shape key;
    Sizes fixed_sizes;
    /// Null if the ops need the values of all the sizes.
    StageRef stage;
    /// Whether the stage's fusion accepts the sizes that calls have had.
    std::map<std::vector<int64_t>, bool> accepted;

    bool accepts(const Sizes& sizes);
  };

  Version* find(const Shape& key, const Sizes& fixed_sizes);
  Version& add(Version version);
  StageRef import(const Items& arrived, const Sizes& fixed_sizes) const;
  Version& mostGeneralVersion(const Items& arrived, const Shape& key, const Sizes& sizes);

  const Frame frame_;
  ForkSafeMutex mutex_;
  /// The named sizes whose values an op has asked for.
  std::set<std::string> needed_sizes_;
  /// The one that was used last comes last.
  std::vector<Version> versions_;
};

struct Stage {
  explicit Stage(ImportedStage imported);

  bool isLast() const { return !stop.read && !stop.node; }
  /// What is known of the values that the stage leaves behind.
  const Items& items() const { return next->frame().items; }

  Executable executable;
  Names inputs;
  Names outputs;
  /// The named sizes of the fusion.
  Names sizes;
  /// The stored tensors that are still needed after the fusion.
  std::set<std::string> kept;
  Stop stop;
  std::unique_ptr<Continuation> next;
  /// Set if the stage stops at a Loop.
  std::unique_ptr<Continuation> body;
};

/// Runs the graph up to its last stage, and gives that.
StageRef runToLastStage(Continuation& start, const Items& arrived, CallState& state);
/// Takes the stage's arguments from the state, which lets go of those that are not needed again.
StageCall takeCall(const Stage& stage, CallState& state);
/// Runs the stage's fusion, and stores its outputs.
void runStage(const Stage& stage, CallState& state);

}  // namespace fusewright::onnx
