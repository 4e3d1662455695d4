// The CPU back end, which a build may leave out.
#pragma once

#include "api/chip.h"
#include "api/describe.h"
#include "device/device.h"

namespace fusewright {

// In a build without it, each of these functions throws a DeviceError. An empty `arch` stands for
// this machine.

Device& cpuDevice();
DeviceInfo cpuInfo(const std::string& arch);
/// Generates the kernel's code and discards it, to find out whether that throws TooGeneral.
void emitForCpu(const Kernel& kernel, const std::string& arch);
Architecture cpuArchitecture(const std::string& arch);
std::vector<Binary> binariesForCpu(llvm::ArrayRef<KernelGroup> launches, const std::string& arch);
/// Such as "znver3, 256-bit vectors, 2 threads".
std::string describeCpu();
// Each gives a library's version and file.
std::string describeOneDnn();
std::string describeSleef();
std::string compileForCpu(const Kernel& kernel, const std::string& arch, Emit emit);

}  // namespace fusewright
