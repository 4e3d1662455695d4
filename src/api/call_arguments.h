// What the arguments of a call say before it is planned.
#pragma once

#include "fusewright/executable.h"

namespace fusewright {

/// Where the call runs: where its options say, or else on the GPU of its first GPU tensor.
Place placeOfCall(const std::vector<Argument>& arguments, const RunOptions& options);

/// The same arguments, which no longer keep their memory alive. A plan needs only their addresses.
std::vector<Argument> withoutOwners(std::vector<Argument> arguments);

}  // namespace fusewright
