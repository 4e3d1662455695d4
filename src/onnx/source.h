// A model as its file has it, in types that need no protobuf.
#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "fusewright/builder.h"
#include "fusewright/tensor.h"
#include "fusewright/tensor_info.h"
#include "onnx/constant.h"

namespace fusewright::onnx {

class Node;
struct Results;
struct SourceGraph;

constexpr int64_t least_opset = 7;
/// A later opset may give an op an attribute that would be ignored here.
constexpr int64_t newest_opset = 29;

/// It counts the nodes of each call of a function, and of each trip of a loop that is unrolled.
constexpr int64_t max_nodes = 250000;

using Names = std::vector<std::string>;
using GraphRef = std::shared_ptr<const SourceGraph>;
/// Sparse tensors, types and lists of tensors or graphs are `monostate`.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, Names, Constant, GraphRef>;
using Attributes = std::map<std::string, Attribute>;
using Translation = Results (*)(const Node&);

struct SourceNode {
  /// The op's name, after its domain unless that is the standard one.
  std::string op;
  /// What messages call the node, such as "node 'fc1' (Gemm)".
  std::string label;
  /// The version of the standard domain that the node follows.
  int64_t opset = newest_opset;
  /// The names of the node's values. An empty name stands for an optional value that is left out.
  Names inputs;
  Names outputs;
  Attributes attributes;
  /// How many of the last inputs are values that the node's subgraphs take from the graph around
  /// them. Each subgraph has as many inputs for them, after its own.
  size_t captures = 0;
  /// Set in place of `op` for a step that the importer wrote itself.
  Translation translation = nullptr;
};

using Nodes = std::vector<SourceNode>;

/// A graph is closed: it reads nothing but its inputs. Its initializers are Constant nodes.
struct SourceGraph {
  Names inputs;
  /// The nodes, in topological order.
  Nodes nodes;
  Names outputs;
};

struct Source {
  std::string name;
  std::vector<TensorInfo> inputs;
  /// Each appears once, even if the file repeats it.
  std::vector<TensorInfo> outputs;
  /// The named size for each name of a dimension in the file.
  std::map<std::string, Extent> sizes;
  /// The calls of the model's own functions are inlined.
  SourceGraph graph;
};

/// Reads a model. Throws UserError if the file is damaged, or one that lists all of its ops and
/// types that are not supported.
Source readSource(const std::filesystem::path& path);
/// The same for the contents of a file. The model cannot have external data.
Source parseSource(std::span<const std::byte> contents);

}  // namespace fusewright::onnx
