#include "api/cpu_back_end.h"

#include <atomic>

#include "cpu/binaries.h"
#include "cpu/compile.h"
#include "cpu/cpu_device.h"
#include "cpu/emit.h"
#include "cpu/onednn.h"
#include "cpu/sleef.h"
#include "cpu/threads.h"
#include "cuda/spelling.h"
#include "support/counted.h"
#include "support/fork_guard.h"
#include "support/library_thread.h"

namespace fusewright {

bool hasCpuBackEnd() {
  return FUSEWRIGHT_CPU != 0;
}

#if FUSEWRIGHT_CPU

static cpu::Target targetFor(const std::string& arch) {
  return arch.empty() ? cpu::hostTarget() : cpu::namedTarget(arch);
}

Device& cpuDevice() {
  // It is never destroyed, since other threads may run kernels until the process ends.
  static constinit std::atomic<CpuDevice*> device = nullptr;
  // Every call comes through here, so only the first takes the lock.
  if (device == nullptr) {
    // LLVM's and Intel's OpenMP runtimes register their fork handlers at their first use.
    cpu::threadCount();
    putForkHandlersFirst();
    static constinit ForkSafeMutex mutex;
    const std::scoped_lock lock(mutex);
    if (device == nullptr) device = new CpuDevice(cpu::hostTarget());
  }
  return *device;
}

DeviceInfo cpuInfo(const std::string& arch) {
  return targetFor(arch).info();
}

void emitForCpu(const Kernel& kernel, const std::string& arch) {
  cpu::emitLlvm(kernel, targetFor(arch));
}

Architecture cpuArchitecture(const std::string& arch) {
  const cpu::Target target = targetFor(arch);
  return {target.name, target.features};
}

std::vector<Binary> binariesForCpu(llvm::ArrayRef<KernelGroup> launches, const std::string& arch) {
  return cpu::compileForCpu(launches, targetFor(arch));
}

std::string describeCpu() {
  const DeviceInfo& info = cpuDevice().info();
  std::string text = fmt::format("{}, {}-bit vectors, ", info.name, 8 * info.vector_bytes);
  if (info.bf16_products != CpuProducts::F32)
    text += fmt::format("{}, ", describe(info.bf16_products));
  return text + counted(cpu::threadCount(), "thread");
}

std::string describeOneDnn() {
  return cpu::describeOneDnn();
}

std::string describeSleef() {
  return cpu::describeSleef();
}

std::string compileForCpu(const Kernel& kernel, const std::string& arch, Emit emit) {
  const cpu::Target target = targetFor(arch);
  const bool is_ir = emit == Emit::Llvm;
  const std::unique_ptr<cpu::Code> code = cpu::emitLlvm(kernel, target);
  code->finish();
  return fmt::format("{} {}\n{}\n", is_ir ? ";" : "//", kernel.comment,
                     cpu::compile(*code, identifierFrom(kernel.name, "kernel"),
                                  is_ir ? cpu::Output::Ir : cpu::Output::Assembly));
}

#else

[[noreturn]] static void throwLeftOut() {
  throw DeviceError("this build has no CPU back end; configure it with -DFUSEWRIGHT_CPU=ON");
}

Device& cpuDevice() {
  throwLeftOut();
}

void emitForCpu(const Kernel& /*kernel*/, const std::string& /*arch*/) {
  throwLeftOut();
}

Architecture cpuArchitecture(const std::string& /*arch*/) {
  throwLeftOut();
}

std::vector<Binary> binariesForCpu(llvm::ArrayRef<KernelGroup> /*launches*/,
                                   const std::string& /*arch*/) {
  throwLeftOut();
}

DeviceInfo cpuInfo(const std::string& /*arch*/) {
  throwLeftOut();
}

std::string describeCpu() {
  throwLeftOut();
}

std::string describeOneDnn() {
  throwLeftOut();
}

std::string describeSleef() {
  throwLeftOut();
}

std::string compileForCpu(const Kernel& /*kernel*/, const std::string& /*arch*/, Emit /*emit*/) {
  throwLeftOut();
}

#endif

}  // namespace fusewright
