#include "cuda/captured_graph.h"

#include "cuda/event.h"
#include "llvm/ADT/ScopeExit.h"

namespace fusewright {

CapturedGraph::CapturedGraph(CudaDevice& device, llvm::function_ref<void(Stream)> enqueue)
    : device_(device) {
  const ContextScope scope(device.context());
  CUstream stream = nullptr;
  checkCuda(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "to create a stream");
  stream_.reset(stream, driver().cuStreamDestroy);

  CUgraph graph = nullptr;
  const auto destroy = llvm::make_scope_exit([&] { driver().cuGraphDestroy(graph); });
  checkCuda(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
            "to start a capture");
  CUresult ended = CUDA_SUCCESS;
  {
    const auto end =
        llvm::make_scope_exit([&] { ended = driver().cuStreamEndCapture(stream, &graph); });
    enqueue(stream);
  }
  checkCuda(ended, "to end a capture");
  CUgraphExec executable = nullptr;
  checkCuda(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), "to capture a graph");
  graph_.reset(executable, driver().cuGraphExecDestroy);
}

CapturedGraph::~CapturedGraph() {
  const HousekeepingScope scope(device_.context());
  if (done_) driver().cuEventSynchronize(done_.get());
  done_.reset();
  graph_.reset();
  stream_.reset();
}

void CapturedGraph::replay(llvm::ArrayRef<Transfer> before, llvm::ArrayRef<Transfer> after,
                           Stream stream) {
  const ContextScope scope(device_.context());
  auto* queue = static_cast<CUstream>(stream);
  const auto copy_all = [&](llvm::ArrayRef<Transfer> transfers) {
    for (const auto& [to, from, bytes] : transfers) {
      if (bytes > 0) device_.enqueueCopy(to, from, bytes, stream);
    }
  };
  // A replay waits for the one before even on the same handle, since one handle may stand for
  // several streams, as that of the per-thread default stream does.
  if (!done_) done_ = recordEvent(queue, CU_EVENT_DISABLE_TIMING);
  checkCuda(driver().cuStreamWaitEvent(queue, done_.get(), 0), "to order a replay");
  copy_all(before);
  checkCuda(driver().cuGraphLaunch(graph_.get(), queue), "to replay a graph");
  copy_all(after);
  checkCuda(driver().cuEventRecord(done_.get(), queue), "to record an event");
}

double CapturedGraph::timeMicroseconds() {
  const ContextScope scope(device_.context());
  // The first replay keeps the GPU busy while the host queues the timed one.
  checkCuda(driver().cuGraphLaunch(graph_.get(), stream_.get()), "to replay a graph");
  const auto start = recordEvent(stream_.get());
  checkCuda(driver().cuGraphLaunch(graph_.get(), stream_.get()), "to replay a graph");
  const auto end = recordEvent(stream_.get());
  device_.synchronize(stream_.get());
  return microsecondsBetween(start, end);
}

}  // namespace fusewright
