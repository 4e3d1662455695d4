// Runs a model on a batch of two rows. linear.onnx is softmax(x @ [[1, 0], [0, 1], [1, -1]]).
#include <fusewright/model.h>

#include <cstdio>

namespace fw = fusewright;

int main(int argc, char** argv) try {
  const fw::Model model = fw::Model::load(argc > 1 ? argv[1] : "linear.onnx");
  std::vector<float> rows{1, 1, 0, 0, 0, 1};
  const fw::Tensor y = model.run({fw::Tensor(rows.data(), fw::DType::F32, {2, 3}, {3, 1})})[0];
  for (int64_t i = 0; i < y.numel(); ++i)
    std::printf("%.2f ", static_cast<const float*>(y.data())[i]);
  std::printf("\n");
} catch (const fw::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
