// Loads a fusion, and runs it on the CPU.
// usage: rms_norm rms_norm.fuse
#include <fusewright/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(FusewrightStatus status) {
  if (status == FusewrightOk) return;
  fprintf(stderr, "error: %s\n", fusewrightLastError());
  exit(1);
}

int main(int argc, char** argv) {
  FusewrightExecutable* rms_norm = NULL;
  check(fusewrightLoad(argc > 1 ? argv[1] : "rms_norm.fuse", &rms_norm));

  float rows[2][4] = {{2, -2, 2, -2}, {0, 0, 6, 8}};
  int64_t shape[] = {2, 4};
  double eps = 1e-6;
  const DLTensor inputs[] = {
      {.data = rows, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape},
      {.data = &eps, .device = {kDLCPU, 0}, .ndim = 0, .dtype = {kDLFloat, 64, 1}},
  };
  DLManagedTensor* y = NULL;
  check(fusewrightRun(rms_norm, inputs, 2, &y, 1, NULL));

  for (int i = 0; i < 8; ++i) printf("%.2f ", ((const float*)y->dl_tensor.data)[i]);
  printf("\n");
  y->deleter(y);
  fusewrightFree(rms_norm);
}
