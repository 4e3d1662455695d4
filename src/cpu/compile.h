// LLVM IR to machine code.
#pragma once

#include <string>

#include "cpu/code.h"

namespace fusewright::cpu {

enum class Output : uint8_t { Ir, Assembly, Object };

/// Optimizes finished code, and gives its function this name. Each thread may compile its own.
std::string compile(Code& code, const std::string& name, Output output);

}  // namespace fusewright::cpu
