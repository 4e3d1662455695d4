// How native code gets along with the interpreter: the GIL, Ctrl-C, and daemon threads at exit.
#pragma once

#include <nanobind/nanobind.h>

namespace fusewright::python {

/// Lets Ctrl-C interrupt a wait for a compile, and cancels the compiles of daemon threads at exit.
/// Call it once, when the package is imported.
void connectLibraryToInterpreter();

/// Makes the calling thread sleep for good if the interpreter ends it at exit, as Python 3.14 does.
///
/// Earlier versions end a daemon thread with pthread_exit when it next asks for the GIL. That
/// unwinds C++ frames without the GIL, and aborts the process at the first noexcept one. So call
/// this before native code runs any Python code. It is cheap, and the two classes below call it.
void parkThreadAtExit();

/// Use it in place of nanobind::gil_scoped_release.
class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

/// Use it in place of nanobind::gil_scoped_acquire.
class HeldGil {
 public:
  HeldGil();
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil();

 private:
  PyGILState_STATE state_;
};

}  // namespace fusewright::python
