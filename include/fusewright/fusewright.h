// All of fusewright's public API.
#pragma once

#include "fusewright/attention_steps.h"
#include "fusewright/builder.h"
#include "fusewright/counters.h"
#include "fusewright/einsum.h"
#include "fusewright/executable.h"
#include "fusewright/fusion.h"
#include "fusewright/gradients.h"
#include "fusewright/grid_sample.h"
#include "fusewright/integer_products.h"
#include "fusewright/pooling.h"
#include "fusewright/resize.h"
#include "fusewright/scatters.h"
#include "fusewright/sorting.h"
#include "fusewright/tensor.h"
#include "fusewright/tensor_file.h"
#include "fusewright/transposed_convolution.h"
