#include "emulator/emulated_device.h"

#include <unistd.h>

#include <cstring>

#include "emulator/emulated_library.h"
#include "emulator/recording.h"
#include "llvm/Support/MathExtras.h"
#include "support/error.h"
#include "support/files.h"

namespace fusewright::emulator {

class EmulatedDevice::EmulatedKernel final : public LoadedKernel {
 public:
  EmulatedKernel(EmulatedDevice& device, size_t number) : device_(device), number_(number) {}

  void launch(const Grid& grid, llvm::ArrayRef<char> arguments, Stream stream) override {
    enqueue(stream, [this, grid, bytes = arguments.vec()] { device_.run(number_, grid, bytes); });
  }

 private:
  EmulatedDevice& device_;
  size_t number_;
};

EmulatedDevice::EmulatedDevice() : arena_file_(memfd_create("arena", 0)) {
  if (ftruncate(arena_file_, arena_bytes) == 0) launch_ = mapArena(arena_file_);
  if (launch_ == nullptr) throw DeviceError("cannot map the emulator's memory");
}

EmulatedDevice::~EmulatedDevice() {
  munmap(launch_, arena_bytes);
  close(arena_file_);
}

KernelCache::Kernels EmulatedDevice::load(llvm::ArrayRef<KernelGroup> launches) {
  std::vector<Compilation> compilations;
  for (const KernelGroup& launch : launches) {
    const auto emit = [&]() -> Compilation::Compile {
      return [number = addPending(emitCuda(launch))] { return Binary{std::to_string(number)}; };
    };
    compilations.push_back({.key = fingerprint(launch), .emit = emit, .suits_disk = false});
  }
  return cache_.load(compilations, [&](const Binary& binary) {
    return std::make_shared<EmulatedKernel>(*this, std::stoul(binary.symbol));
  });
}

std::unique_ptr<LoadedProduct> EmulatedDevice::loadProduct(const Product& product) {
  return emulateProduct(product);
}

std::unique_ptr<Recording> EmulatedDevice::record(llvm::function_ref<void(Stream)> enqueue) {
  auto recording = std::make_unique<EmulatedRecording>();
  enqueue(recording.get());
  return recording;
}

size_t EmulatedDevice::addPending(KernelSource source) {
  const size_t number = modules_.size() + pending_.size();
  source.code = fmt::format(
      "namespace kernel{0} {{\n{1}extern \"C\" void entry{0}(const char* buffer) {{ "
      "callKernel({2}, buffer); }}\n}}\n",
      number, source.code, source.name);
  std::erase(source.files, "ptx.cuh");
  std::erase(source.files, "hopper.cuh");
  pending_.push_back(std::move(source));
  return number;
}

void EmulatedDevice::compilePending() {
  const std::string module = folder_ / fmt::format("module{}.so", modules_.size());
  const std::string source = module + ".cpp";
  writeFile(source, translationUnit(pending_));
  modules_.resize(modules_.size() + pending_.size(), module);
  pending_.clear();
  const ProcessResult result =
      runProcess({EMULATOR_COMPILER, EMULATOR_FLAGS, "-include",
                  FUSEWRIGHT_SOURCE_DIR "/tests/emulator/ptx.cuh", "-include",
                  FUSEWRIGHT_SOURCE_DIR "/tests/emulator/hopper.cuh", source, "-o", module});
  FW_INVARIANT(result.status == 0, "the host compiler rejects generated kernels:\n{}",
               result.errors.substr(0, 4000));
}

void EmulatedDevice::run(size_t kernel, const Grid& grid, llvm::ArrayRef<char> arguments) {
  const int64_t blocks = grid.blocks;
  const int threads = grid.threads;
  if (kernel >= modules_.size()) compilePending();
  FW_INVARIANT(blocks > 0 && blocks % grid.cluster == 0 && threads % warp_size == 0,
               "a launch has {} blocks of {} threads", blocks, threads);
  FW_INVARIANT(arguments.size() <= sizeof(launch_->arguments),
               "a launch has {} bytes of parameters", arguments.size());
  FW_INVARIANT(allocations_.size() <= std::size(launch_->ranges), "too many allocations are alive");
  launch_->blocks = blocks;
  launch_->threads = threads;
  launch_->cluster = grid.cluster;
  launch_->dynamic_shared_bytes = grid.dynamic_shared_bytes;
  launch_->seed = static_cast<uint32_t>(blocks * threads + arguments.size());
  llvm::copy(arguments, launch_->arguments);
  launch_->range_count = 0;
  for (const auto& [begin, end] : allocations_)
    launch_->ranges[launch_->range_count++] = {begin, end};

  const ProcessResult result = runProcess({EMULATOR_RUNNER, std::to_string(arena_file_),
                                           modules_[kernel], fmt::format("entry{}", kernel)});
  if (result.status != 0) throw DeviceError("a kernel faulted: " + result.errors.substr(0, 800));
}

std::shared_ptr<void> EmulatedDevice::allocate(int64_t bytes, Stream /*stream*/) {
  // Aligned no better than Device promises, and as early in the arena as it fits.
  const auto after = [](int64_t end) {
    return static_cast<int64_t>(llvm::alignTo(end + guard_bytes, 256)) + max_access_bytes;
  };
  int64_t begin = after(sizeof(Launch));
  for (const auto& [next, next_end] : allocations_) {
    if (begin + bytes + guard_bytes <= next) break;
    begin = after(next_end);
  }
  if (bytes > arena_bytes - guard_bytes - begin)
    throw DeviceError(fmt::format("out of memory: {} bytes are needed on the emulator", bytes));
  allocations_[begin] = begin + bytes;
  void* memory = reinterpret_cast<char*>(launch_) + begin;
  return {memory, [this, begin](void*) { allocations_.erase(begin); }};
}

std::shared_ptr<int32_t> EmulatedDevice::allocateHostWords(size_t count) {
  const std::shared_ptr<void> memory =
      allocate(static_cast<int64_t>(count * sizeof(int32_t)), nullptr);
  return {memory, new (memory.get()) int32_t[count]()};
}

void EmulatedDevice::copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

}  // namespace fusewright::emulator
