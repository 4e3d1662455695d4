// Runs a call whose caller has given the memory for some of its outputs.
#pragma once

#include "fusewright/executable.h"

namespace fusewright {

/// Checks `options.outputs`, runs the call, and copies each result that its kernel could not write
/// straight into the given tensor.
std::vector<Tensor> runWithGivenOutputs(
    const Fusion& fusion, const std::vector<Argument>& arguments, const RunOptions& options,
    const std::function<std::vector<Tensor>(const RunOptions&)>& run);

}  // namespace fusewright
