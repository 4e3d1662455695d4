// All of fusewright's public API.
#pragma once

#include "fusewright/builder.h"
#include "fusewright/counters.h"
#include "fusewright/executable.h"
#include "fusewright/fusion.h"
#include "fusewright/tensor.h"
#include "fusewright/tensor_file.h"
