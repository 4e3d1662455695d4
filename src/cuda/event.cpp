#include "cuda/event.h"

namespace fusewright {

Event recordEvent(CUstream stream, CUevent_flags flags) {
  CUevent event = nullptr;
  checkCuda(driver().cuEventCreate(&event, flags), "to create an event");
  Event owned(event, driver().cuEventDestroy);
  checkCuda(driver().cuEventRecord(event, stream), "to record an event");
  return owned;
}

double microsecondsBetween(const Event& start, const Event& end) {
  checkCuda(driver().cuEventSynchronize(end.get()), "to wait for an event");
  float milliseconds = 0;
  checkCuda(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "to read a timer");
  return milliseconds * 1e3;
}

}  // namespace fusewright
