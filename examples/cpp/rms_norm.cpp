// Builds a fusion, and runs it on the GPU if there is one.
#include <fusewright/fusewright.h>

#include <cstdio>

namespace fw = fusewright;

int main() {
  fw::FusionBuilder builder("rms_norm");
  const fw::Value x = builder.tensor("x", fw::DType::F32, {fw::Extent::named("n"), 4});
  const fw::Value eps = builder.scalar("eps", fw::DType::F64);
  builder.output("y", x * rsqrt(mean(x * x, {-1}, true) + eps));
  const fw::Executable rms_norm(builder.build());

  float rows[2][4] = {{2, -2, 2, -2}, {0, 0, 6, 8}};
  const fw::Tensor input(rows, fw::DType::F32, {2, 4}, {4, 1});
  const fw::Place place = fw::cudaDeviceCount() > 0 ? fw::Place::cuda() : fw::Place::cpu();
  const fw::Tensor y = rms_norm.run({copyTo(input, place), 1e-6})[0];

  const fw::Tensor on_cpu = copyTo(y, fw::Place::cpu());
  for (int i = 0; i < on_cpu.numel(); ++i)
    std::printf("%.2f ", static_cast<const float*>(on_cpu.data())[i]);
  std::printf("\n");
}
