// Puts compiled kernels into the process, with LLVM's ORC.
#pragma once

#include <memory>
#include <string>

namespace fusewright::cpu {

/// The symbol under which kernels call scratchMemory.
constexpr const char* scratch_function = "fusewright_scratch";

/// Links an object file, and returns the address of its function. The code is unloaded when the
/// last owner goes. Throws DeviceError if the object cannot be linked.
std::shared_ptr<void> link(const std::string& object, const std::string& function);

}  // namespace fusewright::cpu
