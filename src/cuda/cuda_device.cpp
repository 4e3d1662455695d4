#include "cuda/cuda_device.h"

#include <atomic>
#include <cstring>

#include "cache/digest.h"
#include "cuda/binaries.h"
#include "cuda/captured_graph.h"
#include "cuda/cluster_limit.h"
#include "cuda/cublas.h"
#include "cuda/cudnn.h"
#include "cuda/event.h"
#include "cuda/libraries.h"
#include "device/argument_holder.h"
#include "lower/tensor_map.h"
#include "support/error.h"

namespace fusewright {
namespace {

// From this architecture on, kernels use programmatic dependent launch: each starts while the one
// before it ends, and waits for that one before its first access to memory.
constexpr int early_launch_arch = 90;

int attributeOf(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  checkCuda(driver().cuDeviceGetAttribute(&value, which, device), "to describe the GPU");
  return value;
}

/// The size of clusters is left at 1, since only a context can tell it.
DeviceInfo queryInfo(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) { return attributeOf(device, which); };
  char name[256] = {};
  checkCuda(driver().cuDeviceGetName(name, sizeof(name), device), "to name the GPU");
  // Memory transfers on both edges of its clock, which is given in kHz.
  const int64_t bytes_per_ms = int64_t{2} * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                               attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  const int arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return {
      .name = name,
      .arch = arch,
      .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .max_threads_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
      .dram_bytes_per_ns = static_cast<int>(std::max<int64_t>(bytes_per_ms / 1'000'000, 1)),
      .shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .max_cluster = 1};
}

void encodeTensorMap(CUtensorMap& map, const void* packed) {
  BoxLayout layout;
  std::memcpy(&layout, packed, sizeof(layout));
  const cuuint32_t box[] = {box_columns, static_cast<cuuint32_t>(layout.rows), 1, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  checkCuda(driver().cuTensorMapEncodeTiled(
                &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, std::size(box),
                reinterpret_cast<void*>(layout.address), layout.extents, layout.strides, box, steps,
                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            "to describe a tensor to TMA");
}

/// The driver itself would only call a cubin from a later major version of CUDA invalid.
void checkDriverRuns(const Binary& binary) {
  const std::optional<int> needed = cudaMajorOfCode(binary.bytes);
  if (!needed || *needed <= cudaMajor(driver().version)) return;
  throw DeviceError(fmt::format(
      "a kernel was compiled by NVRTC {0}, but the NVIDIA driver is for CUDA {1}; install a driver "
      "for CUDA {0}, or compile the bundle or fusion with NVRTC {2}",
      *needed, cudaVersionText(driver().version), cudaMajor(driver().version)));
}

class CudaKernel final : public LoadedKernel {
 public:
  CudaKernel(CUcontext context, const DeviceInfo& device, const Binary& binary)
      : context_(context), starts_early_(device.arch >= early_launch_arch) {
    const HousekeepingScope scope(context_);
    CUmodule module = nullptr;
    checkCuda(driver().cuModuleLoadData(&module, binary.bytes.data()), "to load a kernel");
    checkCuda(driver().cuModuleGetFunction(&function_, module, binary.symbol.c_str()),
              "to find a kernel");
    int declared = 0;
    checkCuda(
        driver().cuFuncGetAttribute(&declared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_),
        "to describe a kernel");
    allow(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device.maxSharedBytes() - declared);
    if (device.max_cluster > portable_cluster_size)
      allow(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }

  void launch(const Grid& grid, llvm::ArrayRef<char> arguments, Stream stream) override {
    llvm::SmallVector<CUlaunchAttribute, 2> attributes;
    if (starts_early_)
      attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                            .value = {.programmaticStreamSerializationAllowed = 1}});
    if (grid.cluster > 1)
      attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                            .value = {.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1}}});
    const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(grid.blocks),
                                .gridDimY = 1,
                                .gridDimZ = 1,
                                .blockDimX = static_cast<unsigned>(grid.threads),
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = static_cast<unsigned>(grid.dynamic_shared_bytes),
                                .hStream = static_cast<CUstream>(stream),
                                .attrs = attributes.data(),
                                .numAttrs = static_cast<unsigned>(attributes.size())};
    const ContextScope scope(context_);
    if (grid.tensor_maps > 0) return launchWithMaps(config, grid, arguments);
    size_t size = arguments.size();
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<char*>(arguments.data()),
                     CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    checkCuda(driver().cuLaunchKernelEx(&config, function_, nullptr, extra), "to launch a kernel");
  }

 private:
  /// Only the driver knows where it aligns a tensor map, so it gets each parameter on its own.
  void launchWithMaps(const CUlaunchConfig& config, const Grid& grid,
                      llvm::ArrayRef<char> arguments) const {
    llvm::SmallVector<void*, 64> parameters;
    for (const size_t offset : grid.offsets)
      parameters.push_back(const_cast<char*>(&arguments[offset]));
    // A matmul has the most: one for its left operand, and one for each of four panels.
    std::array<CUtensorMap, 5> maps;
    for (int number = 0; number < grid.tensor_maps; ++number) {
      encodeTensorMap(maps.at(number), parameters[number]);
      parameters[number] = &maps[number];
    }
    checkCuda(driver().cuLaunchKernelEx(&config, function_, parameters.data(), nullptr),
              "to launch a kernel");
  }

  void allow(CUfunction_attribute attribute, int value) {
    checkCuda(driver().cuFuncSetAttribute(function_, attribute, value), "to set up a kernel");
  }

  CUcontext context_;
  bool starts_early_;
  CUfunction function_ = nullptr;
};

bool isCapturing(Stream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  checkCuda(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &capture),
            "to query a stream");
  return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Whether work on the stream would run now. It would not if the stream is being captured, or if it
/// is the legacy stream and a blocking stream is being captured.
bool takesWorkNow(CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
         capture == CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

int CudaDevice::count() {
  checkCuda(driver().cuInit(0), "to start");
  int count = 0;
  checkCuda(driver().cuDeviceGetCount(&count), "to count the GPUs");
  return count;
}

CudaDevice& CudaDevice::get(int index) {
  static auto* const devices = new std::vector<std::atomic<CudaDevice*>>(count());
  if (index < 0 || index >= std::ssize(*devices))
    throw DeviceError(
        fmt::format("there is no GPU {}: the machine has {}", index, devices->size()));
  std::atomic<CudaDevice*>& device = (*devices)[index];
  // Every call comes through here, so only the first takes the lock.
  if (device == nullptr) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    if (device == nullptr) device = new CudaDevice(index);
  }
  return *device;
}

CudaDevice::CudaDevice(int index) : index_(index), memory_(index) {
  CUdevice device = 0;
  checkCuda(driver().cuDeviceGet(&device, index), "to open the GPU");
  info_ = queryInfo(device);
  if (info_.arch < oldest_gpu_arch)
    throw DeviceError(fmt::format("the {} is {}; fusewright needs sm_{} or later", info_.name,
                                  info_.archName(), oldest_gpu_arch));
  checkCuda(driver().cuDevicePrimaryCtxRetain(&context_, device), "to create a context");
  if (attributeOf(device, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0)
    info_.max_cluster = queryLargestCluster(context_, info_);
}

KernelCache::Kernels CudaDevice::load(llvm::ArrayRef<KernelGroup> launches) {
  return cache_.load(gpuCompilations(launches, info_),
                     [&](const Binary& binary) { return loadBinary(binary); });
}

std::shared_ptr<LoadedKernel> CudaDevice::loadBinary(const Binary& binary) {
  const std::string digest = digestOf({binary.symbol, binary.bytes});
  const std::scoped_lock lock(modules_mutex_);
  if (const auto found = modules_.find(digest); found != modules_.end()) return found->second;
  checkDriverRuns(binary);
  const auto kernel = std::make_shared<CudaKernel>(context_, info_, binary);
  return modules_.emplace(digest, kernel).first->second;
}

std::unique_ptr<LoadedProduct> CudaDevice::loadProduct(const Product& product) {
  return product.node.kind == NodeKind::Matmul ? loadWithCublas(*this, product)
                                               : loadWithCudnn(*this, product);
}

std::function<double()> CudaDevice::timed(llvm::function_ref<void()> enqueue, Stream stream) {
  const ContextScope scope(context_);
  const Event start = recordEvent(static_cast<CUstream>(stream));
  enqueue();
  const Event end = recordEvent(static_cast<CUstream>(stream));
  return [context = context_, start, end] {
    const ContextScope later_scope(context);
    return microsecondsBetween(start, end);
  };
}

bool CudaDevice::isBeingCaptured(Stream stream) {
  const ContextScope scope(context_);
  return isCapturing(stream);
}

std::unique_ptr<Recording> CudaDevice::record(llvm::function_ref<void(Stream)> enqueue) {
  return std::make_unique<CapturedGraph>(*this, enqueue);
}

std::shared_ptr<void> CudaDevice::allocate(int64_t bytes, Stream stream) {
  const ContextScope scope(context_);
  auto* queue = static_cast<CUstream>(stream);
  // The memory would belong to the graph, which could then be launched only once.
  if (isCapturing(stream))
    throwUserError(
        "a call that a CUDA graph captures needs memory that outlives the graph; set "
        "RunOptions::allocate");
  unsigned long long id = 0;
  checkCuda(driver().cuStreamGetId(queue, &id), "to query a stream");
  while (const std::optional<SpareBlocks::Block> late = spares_.takeDeferred(id))
    release(*late, queue);
  std::optional<SpareBlocks::Block> block = spares_.take(bytes, id);
  if (!block) {
    const HousekeepingScope housekeeping(context_);
    block = {memory_.allocateOn(queue, bytes), bytes, id};
  }
  return {reinterpret_cast<void*>(block->address), [this, queue, block = *block](void*) {
            const std::optional<SpareBlocks::Block> surplus = spares_.keep(block);
            if (surplus && !release(*surplus, queue)) spares_.defer(*surplus);
          }};
}

bool CudaDevice::release(const SpareBlocks::Block& block, CUstream stream) {
  const HousekeepingScope scope(context_);
  if (!takesWorkNow(stream)) return false;
  driver().cuMemFreeAsync(block.address, stream);
  return true;
}

std::shared_ptr<void> CudaDevice::allocateForAllStreams(int64_t bytes) {
  const HousekeepingScope scope(context_);
  const CUdeviceptr address = memory_.allocate(bytes);
  return {reinterpret_cast<void*>(address), [context = context_, address](void*) {
            // Unlike cuMemFreeAsync, this waits for the work of all streams.
            const HousekeepingScope scope(context);
            driver().cuMemFree(address);
          }};
}

std::shared_ptr<int32_t> CudaDevice::allocateHostWords(size_t count) {
  const HousekeepingScope scope(context_);
  void* word = nullptr;
  checkCuda(driver().cuMemHostAlloc(&word, count * sizeof(int32_t), CU_MEMHOSTALLOC_DEVICEMAP),
            "to allocate a flag");
  return {new (word) int32_t[count](), [context = context_](int32_t* flag) {
            const HousekeepingScope scope(context);
            driver().cuMemFreeHost(flag);
          }};
}

void CudaDevice::enqueueCopy(void* to, const void* from, int64_t bytes, Stream stream) {
  const ContextScope scope(context_);
  checkCuda(
      driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                             bytes, static_cast<CUstream>(stream)),
      "to copy memory");
}

void CudaDevice::copy(void* to, const void* from, int64_t bytes, Stream stream) {
  enqueueCopy(to, from, bytes, stream);
  synchronize(stream);
}

void CudaDevice::synchronize(Stream stream) {
  const HousekeepingScope scope(context_);
  checkCuda(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "while running");
}

}  // namespace fusewright
