// Elements that are smaller than a byte in memory, and have a byte each in a vector.
#pragma once

#include "cpu/code.h"
#include "fusewright/dtype.h"

namespace fusewright::cpu {

Vector loadPackedElement(const Vector& tensor, const Vector& offset, DType dtype);
Vector unpack(const Vector& bytes, DType dtype);
Vector pack(const Vector& elements, DType dtype);

}  // namespace fusewright::cpu
