// Compiles LLVM IR to machine code.
#pragma once

#include <string>

#include "cpu/code.h"

namespace fusewright::cpu {

enum class Output : uint8_t { Ir, Assembly, Object };

/// Optimizes finished code, and gives its function this name. Different threads may compile
/// different Code objects at once.
std::string compile(Code& code, const std::string& name, Output output);

}  // namespace fusewright::cpu
