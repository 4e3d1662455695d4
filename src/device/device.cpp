#include "device/device.h"

#include <chrono>

#include "device/product.h"
#include "support/shape.h"

namespace fusewright {
namespace {

Tensor transfer(const Tensor& tensor, Device& device, Stream stream, Place place,
                llvm::function_ref<std::shared_ptr<void>(int64_t)> allocate) {
  const auto [begin, end] = byteSpanOf(tensor);
  const char* from = static_cast<const char*>(tensor.data()) + begin;
  const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(from) % max_access_bytes);
  const std::shared_ptr<void> memory = allocate(skew + end - begin);
  char* to = static_cast<char*>(memory.get()) + skew;
  if (end > begin) device.copy(to, from, end - begin, stream);
  return {to - begin, tensor.dtype(), tensor.shape(), tensor.strides(), place, memory};
}

}  // namespace

std::shared_ptr<LoadedKernel> Device::loadBinary(const Binary& /*binary*/) {
  throw DeviceError("the " + info().name + " cannot load compiled kernels");
}

std::unique_ptr<LoadedProduct> Device::loadProduct(const Product& /*product*/) {
  throw DeviceError("the " + info().name + " has no library for products");
}

std::function<double()> Device::timed(llvm::function_ref<void()> enqueue, Stream stream) {
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  synchronize(stream);
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return [time] { return time.count(); };
}

std::unique_ptr<Recording> Device::record(llvm::function_ref<void(Stream)> /*enqueue*/) {
  throw DeviceError("the " + info().name + " cannot record work");
}

Tensor upload(const Tensor& tensor, Device& device, Stream stream) {
  return transfer(tensor, device, stream, device.place(),
                  [&](int64_t bytes) { return device.allocate(bytes, stream); });
}

Tensor uploadForAllStreams(const Tensor& tensor, Device& device) {
  return transfer(tensor, device, nullptr, device.place(),
                  [&](int64_t bytes) { return device.allocateForAllStreams(bytes); });
}

Tensor download(const Tensor& tensor, Device& device, Stream stream) {
  return transfer(tensor, device, stream, Place::cpu(),
                  [](int64_t bytes) { return Tensor::empty(DType::U8, {bytes}).owner(); });
}

}  // namespace fusewright
