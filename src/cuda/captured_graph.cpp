#include "cuda/captured_graph.h"

#include "llvm/ADT/ScopeExit.h"

namespace fusewright {
namespace {

std::shared_ptr<CUevent_st> recordEvent(CUstream stream) {
  CUevent event = nullptr;
  checkCuda(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "to create an event");
  std::shared_ptr<CUevent_st> owned(event, driver().cuEventDestroy);
  checkCuda(driver().cuEventRecord(event, stream), "to record an event");
  return owned;
}

}  // namespace

CapturedGraph::CapturedGraph(CudaDevice& device, llvm::function_ref<void(Stream)> enqueue)
    : device_(device) {
  const ContextScope scope(device.context());
  CUstream stream = nullptr;
  checkCuda(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "to create a stream");
  stream_.reset(stream, driver().cuStreamDestroy);

  CUgraph graph = nullptr;
  const auto destroy = llvm::make_scope_exit([&] { driver().cuGraphDestroy(graph); });
  checkCuda(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
            "to start a capture");
  {
    const auto end = llvm::make_scope_exit([&] { driver().cuStreamEndCapture(stream, &graph); });
    enqueue(stream);
  }
  CUgraphExec executable = nullptr;
  checkCuda(driver().cuGraphInstantiate(&executable, graph, 0), "to capture a graph");
  graph_.reset(executable, driver().cuGraphExecDestroy);
}

double CapturedGraph::timeMicroseconds() {
  const ContextScope scope(device_.context());
  // The first replay keeps the GPU busy while the host queues the timed one.
  checkCuda(driver().cuGraphLaunch(graph_.get(), stream_.get()), "to replay a graph");
  const auto start = recordEvent(stream_.get());
  checkCuda(driver().cuGraphLaunch(graph_.get(), stream_.get()), "to replay a graph");
  const auto end = recordEvent(stream_.get());
  device_.synchronize(stream_.get());
  float milliseconds = 0;
  checkCuda(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "to read a timer");
  return milliseconds * 1e3;
}

}  // namespace fusewright
