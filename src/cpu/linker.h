// Puts compiled kernels into the process, with LLVM's ORC.
#pragma once

#include <memory>
#include <string>

namespace fusewright::cpu {

/// The symbol under which kernels call scratchMemory.
constexpr const char* scratch_function = "fusewright_scratch";
/// The same for amxConfiguration. Every kernel that uses AMX calls it, and linking it requests the
/// permission for AMX. So a kernel from a cache or a bundle never runs without that.
constexpr const char* amx_configuration_function = "fusewright_amx_configuration";

/// Links an object file, and returns the address of its function. The code is unloaded when the
/// last owner goes. Throws DeviceError if the object cannot be linked.
std::shared_ptr<void> link(const std::string& object, const std::string& function);

}  // namespace fusewright::cpu
