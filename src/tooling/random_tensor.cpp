#include "tooling/random_tensor.h"

#include <cstring>

#include "support/dtype.h"

namespace fusewright {

Scalar randomScalar(DType dtype, int64_t integer_limit, std::mt19937_64& random) {
  std::normal_distribution<double> normal;
  switch (categoryOf(dtype)) {
    case Category::Bool: return random() % 2 == 1;
    case Category::Integer: return static_cast<int64_t>(random() % integer_limit);
    case Category::Float: return normal(random);
    case Category::Complex: break;
  }
  return std::complex<double>{normal(random), normal(random)};
}

void fillTensor(const Tensor& tensor, std::mt19937_64& random, llvm::function_ref<Scalar()> draw) {
  // Drawing and rounding each of a benchmark's 10^8 elements would take longer than the benchmark.
  constexpr int64_t drawn = 1 << 20;
  constexpr int64_t run = 16;
  const int bytes = bytesOf(tensor.dtype());
  const int64_t count = tensor.numel();
  char* data = static_cast<char*>(tensor.data());
  for (int64_t i = 0; i < std::min(count, drawn); ++i)
    storeScalar(draw(), tensor.dtype(), data + i * bytes);
  for (int64_t i = drawn; i < count; i += run)
    std::memcpy(data + i * bytes, data + random() % (drawn - run) * bytes,
                std::min(run, count - i) * bytes);
}

}  // namespace fusewright
