// Times the planning of chains of transformer layers: segmenting, scheduling and lowering.
// usage: bench_planning [LAYERS...]
#include <chrono>

#include "plan/plan.h"
#include "tooling/tooling.h"

namespace fusewright {
namespace {

// Written-out matrix products stand for the library calls that cut a real model into segments.
constexpr int ops_per_layer = 36;
constexpr const char* layer = R"(
  h = layer_norm(x, weight=w{0}, bias=b{0})
  q = permute(reshape(sum(h[:, None] * wq, axes=[-1]), [n, 4, 64]), [1, 0, 2])
  scores = sum(q[:, :, None] * q[:, None], axes=[-1]) * 0.125 + mask
  p = dropout(softmax(scores, axis=-1), 0.1)
  o = sum(p[:, :, :, None] * q[:, None], axes=[2])
  x = x + reshape(permute(o, [1, 0, 2]), [n, 256])
  h = rms_norm(x, weight=w{0})
  u = gelu(sum(h[:, None] * up, axes=[-1]), approximate="tanh")
  x = x + sum(u[:, None] * down, axes=[-1]) + b{0}
)";

Fusion chainOf(int layers) {
  std::string inputs =
      "x: bf16[n, 256], mask: bf16[n, n], wq: bf16[256, 256], up: bf16[1024, 256], down: bf16[256, "
      "1024]";
  std::string body;
  for (int number = 0; number < layers; ++number) {
    inputs += fmt::format(", w{0}: bf16[256], b{0}: bf16[256]", number);
    body += fmt::format(layer, number);
  }
  return parseFusion(fmt::format("fusion chain[n = 512]({}) {{{}return x\n}}", inputs, body));
}

void measure(int layers) {
  const Fusion fusion = chainOf(layers);
  const Call call = describeCall(fusion, {});
  std::array<double, 3> seconds{};
  int nodes = 0;
  size_t kernels = 0;
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    const Program program(fusion.graph());
    const Plan plan = makePlan(program, bindArguments(program.graph, call.arguments, call.sizes),
                               factsOf(program.graph, call.arguments, Place::cpu()), DeviceInfo());
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    nodes = program.graph.size();
    kernels = plan.steps.size();
  }
  llvm::sort(seconds);
  fmt::print("{:>8}{:>10}{:>10}{:>10}{:>10.3f}\n", layers, layers * ops_per_layer, nodes, kernels,
             seconds[1]);
}

}  // namespace
}  // namespace fusewright

int main(int argc, char** argv) {
  std::vector<int> chains{30, 300, 3000};
  if (argc > 1) chains.clear();
  for (int i = 1; i < argc; ++i) chains.push_back(std::stoi(argv[i]));
  fmt::print("{:>8}{:>10}{:>10}{:>10}{:>10}\n", "layers", "ops", "nodes", "kernels", "seconds");
  for (const int layers : chains) fusewright::measure(layers);
}
