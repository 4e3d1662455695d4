#include "cuda/libraries.h"

namespace fusewright {

std::vector<std::string> toolkitPaths(const std::string& file) {
  const std::string built_with = FUSEWRIGHT_CUDA_DIR;
  return {file, built_with + "/lib/" + file, built_with + "/lib64/" + file,
          "/usr/local/cuda/lib64/" + file};
}

#if !FUSEWRIGHT_CUBLAS
std::unique_ptr<LoadedProduct> loadWithCublas(CudaDevice& /*device*/, const Product& /*product*/) {
  throw DeviceError("a matmul needs cuBLASLt; install its headers and build fusewright again");
}
#endif

#if !FUSEWRIGHT_CUDNN
std::unique_ptr<LoadedProduct> loadWithCudnn(CudaDevice& /*device*/, const Product& /*product*/) {
  throw DeviceError("a convolution needs cuDNN; install its headers and build fusewright again");
}
#endif

}  // namespace fusewright
