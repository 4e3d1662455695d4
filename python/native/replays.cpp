#include "replays.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "execute/replay_policy.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fusewright::python {
namespace {

void makePolicy(ReplayPolicy* self, const std::vector<std::pair<ReplayInput::Kind, int64_t>>& given,
                int64_t max_bytes) {
  std::vector<ReplayInput> inputs;
  inputs.reserve(given.size());
  for (const auto& [kind, bytes] : given) inputs.push_back({kind, bytes});
  new (self) ReplayPolicy(inputs, max_bytes);
}

/// The GIL is the policy's lock. Dropping a recording may release it, once the policy has returned.
std::shared_ptr<ReplaySlot> decide(ReplayPolicy& self, std::string layout,
                                   const std::vector<uintptr_t>& addresses) {
  return self.decide(std::move(layout), addresses).slot;
}

nb::object recordingOf(const ReplaySlot& slot) {
  return slot.recording ? *static_cast<nb::object*>(slot.recording.get()) : nb::none();
}

void setRecording(ReplaySlot& slot, nb::object recording) {
  slot.recording = std::make_shared<nb::object>(std::move(recording));
}

}  // namespace

void bindReplays(nb::module_& module) {
  nb::enum_<ReplayInput::Kind>(module, "ReplayInput")
      .value("IN_PLACE", ReplayInput::Kind::InPlace)
      .value("MOVABLE", ReplayInput::Kind::Movable)
      .value("COPIED", ReplayInput::Kind::Copied);
  nb::class_<ReplaySlot>(module, "ReplaySlot")
      .def_ro("copied_inputs", &ReplaySlot::copied_inputs)
      .def_prop_rw("recording", &recordingOf, &setRecording)
      .def_prop_rw(
          "bytes", [](const ReplaySlot& self) { return self.bytes.load(); },
          [](ReplaySlot& self, int64_t bytes) { self.bytes = bytes; });
  nb::class_<ReplayPolicy>(module, "ReplayPolicy")
      .def("__init__", &makePolicy, "inputs"_a, "max_bytes"_a)
      .def("decide", &decide)
      .def_static("repays_copies", &ReplayPolicy::repaysCopies);
}

}  // namespace fusewright::python
