// Generates tokens greedily from the bundle of a decoder, whose KV cache is updated in place:
//
//   fusewright compile decoder.onnx --emit bundle --in-place-cache --size total=past+length
//       --size batch=1 --size length=1..64 --size past=0..2047 --size capacity=2048 -o
//       decoder.bundle
//   generate decoder.bundle CAPACITY COUNT TOKEN...
//
// The decoder takes input_ids, attention_mask, position_ids and its caches, and gives its logits
// first. That is how Optimum exports one.
#include <fusewright/fusewright.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

namespace fw = fusewright;
using Tokens = std::vector<int64_t>;

static fw::Tensor rowOf(const Tokens& numbers) {
  fw::Tensor row = fw::Tensor::empty(fw::DType::I64, {1, std::ssize(numbers)});
  std::ranges::copy(numbers, static_cast<int64_t*>(row.data()));
  return row;
}

/// A cache needs no clearing, since the decoder reads only what it has written.
static fw::Tensor emptyCache(const fw::TensorInfo& input, int64_t capacity) {
  std::vector<int64_t> shape;
  for (const fw::Extent& extent : *input.shape)
    shape.push_back(extent == fw::Extent::named("capacity") ? capacity
                                                            : extent.constant().value_or(1));
  return fw::Tensor::empty(*input.dtype, shape);
}

static int64_t likeliestNext(const fw::Tensor& logits) {
  const float* end = static_cast<const float*>(logits.data()) + logits.numel();
  const float* last_row = end - logits.shape().back();
  return std::max_element(last_row, end) - last_row;
}

int main(int argc, char** argv) try {
  if (argc < 5) throw std::invalid_argument("usage: generate BUNDLE CAPACITY COUNT TOKEN...");
  const fw::Executable decoder = fw::Executable::load(argv[1]);
  const std::vector<fw::TensorInfo> inputs = fw::inputsOf(decoder.fusion());
  std::map<std::string, fw::Tensor> tensors;
  for (const fw::TensorInfo& input : inputs) {
    if (input.shape->size() == 4)
      tensors.emplace(input.name, emptyCache(input, std::stoll(argv[2])));
  }

  Tokens tokens;
  for (int word = 4; word < argc; ++word) tokens.push_back(std::stoll(argv[word]));
  int64_t past = 0;
  for (int64_t count = std::stoll(argv[3]); count > 0; --count) {
    Tokens positions(tokens.size());
    std::iota(positions.begin(), positions.end(), past);
    past += std::ssize(tokens);
    tensors.insert_or_assign("input_ids", rowOf(tokens));
    tensors.insert_or_assign("position_ids", rowOf(positions));
    tensors.insert_or_assign("attention_mask", rowOf(Tokens(past, 1)));

    std::vector<fw::Argument> arguments;
    for (const fw::TensorInfo& input : inputs) arguments.emplace_back(tensors.at(input.name));
    tokens = {likeliestNext(decoder.run(arguments)[0])};
    std::printf("%lld ", static_cast<long long>(tokens[0]));
  }
  std::printf("\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
