// Work that is recorded once as a CUDA graph, and replayed with no host time between its kernels.
#pragma once

#include "cuda/cuda_device.h"

namespace fusewright {

class CapturedGraph final : public Recording {
 public:
  /// Records what `enqueue` puts on the stream that it is given.
  CapturedGraph(CudaDevice& device, llvm::function_ref<void(Stream)> enqueue);
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph() override;

  void replay(llvm::ArrayRef<Transfer> before, llvm::ArrayRef<Transfer> after,
              Stream stream) override;
  /// The GPU's time for one replay.
  double timeMicroseconds();

 private:
  CudaDevice& device_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUgraphExec_st> graph_;
  /// Recorded after the latest replay. The next replay and the destructor wait for it.
  std::shared_ptr<CUevent_st> done_;
};

}  // namespace fusewright
