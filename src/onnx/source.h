// A model as its file has it, in types that need no protobuf.
#pragma once

#include <filesystem>
#include <map>

#include "fusewright/builder.h"
#include "fusewright/tensor.h"

namespace fusewright::onnx {

/// Subgraphs and lists of texts or tensors are `monostate`.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, Tensor>;

struct SourceNode {
  /// The op's name, after its domain unless that is the standard one.
  std::string op;
  /// What messages call the node, such as "node 'fc1' (Gemm)".
  std::string label;
  /// The names of the node's values. An empty name stands for an optional value that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
};

struct SourceInput {
  std::string name;
  DType dtype = DType::F32;
  /// The declared shape, or nothing if the model does not even give a rank.
  std::optional<Shape> shape;
};

struct Source {
  std::string name;
  int64_t opset = 0;
  std::vector<SourceInput> inputs;
  std::map<std::string, Tensor> initializers;
  /// The nodes, in topological order.
  std::vector<SourceNode> nodes;
  /// The outputs' names. Each appears once, even if the file repeats it.
  std::vector<std::string> outputs;
};

/// Reads a model. Throws UserError if the file is damaged, or one that lists all of its ops and
/// types that are not supported.
Source readSource(const std::filesystem::path& path);

}  // namespace fusewright::onnx
