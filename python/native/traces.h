// The programs that one jit function has been traced to, by the kinds of its arguments.
#pragma once

#include <unordered_map>

#include "program.h"

namespace fusewright::python {

/// The GIL guards it. It holds no Python object, so it cannot be part of a cycle.
class Traces {
 public:
  nanobind::object call(const nanobind::tuple& objects, nanobind::handle trace);

 private:
  struct Trace {
    Program program;
    bool returns_several;
  };

  static std::shared_ptr<const Trace> traced(const nanobind::tuple& objects,
                                             nanobind::handle trace);

  std::unordered_map<std::string, std::shared_ptr<const Trace>> known_;
};

}  // namespace fusewright::python
