// SLEEF, which has the vector functions that kernels call, and is opened at run time.
#pragma once

#include <string>

namespace fusewright::cpu {

// Both functions throw DeviceError if SLEEF is missing.

void* findInSleef(const std::string& function);
/// SLEEF's version and the path of its file.
std::string describeSleef();

}  // namespace fusewright::cpu
