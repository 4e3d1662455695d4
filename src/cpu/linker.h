// Puts compiled kernels into the process, with LLVM's ORC.
#pragma once

#include <memory>
#include <string>

namespace fusewright::cpu {

/// What kernels call scratchMemory.
constexpr const char* scratch_function = "fusewright_scratch";

/// The address of the object's function. The code goes with the last owner. Throws DeviceError if
/// the object cannot be linked.
std::shared_ptr<void> link(const std::string& object, const std::string& function);

}  // namespace fusewright::cpu
