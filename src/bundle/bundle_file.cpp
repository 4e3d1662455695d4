// A bundle's file is a line with its version, a line with the digest of the rest, and then pieces:
// the description, the source, the elements of each weight, and the symbol and the code of each
// binary. A piece is its length, a newline and its bytes.
#include "bundle/bundle_json.h"
#include "cache/digest.h"
#include "ir/weight.h"
#include "llvm/Support/FormatVariadic.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/host_memory.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// Version 2 added tensor maps, and version 3 overwrites and checks, so older ones read as they are.
constexpr int version = 3;
// The deepest JSON that is read. An extent takes 4 levels for each division that it nests.
constexpr int max_nesting = 256;

void addPiece(std::string& body, std::string_view piece) {
  body += fmt::format("{}\n", piece.size());
  body += piece;
}

llvm::StringRef takeLine(llvm::StringRef& rest) {
  const llvm::StringRef line = rest.take_until([](char c) { return c == '\n'; });
  rest = rest.substr(line.size() + 1);
  return line;
}

llvm::StringRef takePiece(llvm::StringRef& rest) {
  size_t length = 0;
  if (takeLine(rest).getAsInteger(10, length) || length > rest.size())
    throwUserError("a piece has a wrong length");
  return std::exchange(rest, rest.substr(length)).take_front(length);
}

void require(bool condition, const char* otherwise) {
  if (!condition) throwUserError("{}", otherwise);
}

void checkRanges(const SizeRanges& ranges, const Bundle& bundle) {
  for (const auto& [name, range] : ranges)
    require(range.unit > 0 && bundle.ranges.contains(name), "a range is wrong");
}

std::shared_ptr<const Weight> weightFrom(llvm::StringRef bytes, const Graph& graph, NodeId id) {
  require(id >= 0 && id < graph.size() && !isPacked(graph[id].dtype), "a weight is wrong");
  std::vector<int64_t> shape;
  for (const Extent& extent : graph[id].shape) shape.push_back(extent.constant().value_or(-1));
  require(numelOf(shape) * bytesOf(graph[id].dtype) == std::ssize(bytes),
          "a weight has a wrong length");
  const Tensor elements = Tensor::empty(graph[id].dtype, shape);
  llvm::copy(bytes, static_cast<char*>(elements.data()));
  return std::make_shared<Weight>(elements);
}

void shareWeights(const Graph& from, Graph& to) {
  require(from.weights.size() == to.weights.size(), "a chip has other weights");
  for (const auto& [input, source] : llvm::zip(to.weights, from.weights))
    input.weight = source.weight;
}

void checkEntry(const Bundle::Entry& entry, const Graph& graph, const Bundle& bundle) {
  const LaunchPlan& launch_plan = entry.launch_plan;
  checkRanges(launch_plan.ranges, bundle);
  const auto is_node = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  require(llvm::all_of(launch_plan.host_nodes, is_node), "a plan names no node");
  const auto is_binary = [&](int number) {
    return number >= 0 && number < std::ssize(bundle.binaries);
  };
  require(llvm::all_of(entry.binaries, is_binary), "a plan names no binary");
  const auto launches = llvm::count_if(launch_plan.actions, [](const LaunchPlan::Action& action) {
    return action.launch.has_value();
  });
  require(launches == std::ssize(entry.binaries), "a launch has no binary");
  for (const LaunchPlan::Action& action : launch_plan.actions)
    require(action.launch || (is_node(action.call) && llvm::all_of(action.results, is_node)),
            "a plan names no call");
  for (const Output& output : graph.outputs)
    require(output.kind != Output::Kind::Fresh || launch_plan.layouts.contains(output.node),
            "an output has no layout");
}

/// The body lies in memory that the caller owns, and the weights in it are lost.
Bundle decodeBody(llvm::StringRef body) {
  Bundle bundle = bundleFrom(takePiece(body), max_nesting);
  bundle.source = takePiece(body);
  for (auto& [id, weight] : bundle.graph.weights) {
    const llvm::StringRef bytes = takePiece(body);
    weight = weightFrom(bytes, bundle.graph, id);
    discardPages(const_cast<char*>(bytes.data()), std::ssize(bytes));
  }
  while (!body.empty()) bundle.binaries.push_back({takePiece(body).str(), takePiece(body).str()});
  verify(bundle.graph);
  checkRanges(bundle.ranges, bundle);
  for (Bundle::Section& section : bundle.sections) {
    if (section.graph) {
      shareWeights(bundle.graph, *section.graph);
      verify(*section.graph);
    }
    for (const Bundle::Entry& entry : section.entries)
      checkEntry(entry, bundle.graphOf(section), bundle);
  }
  return bundle;
}

}  // namespace

std::string encode(const Bundle& bundle) {
  std::string body;
  addPiece(body, llvm::formatv("{0}", descriptionOf(bundle)).str());
  addPiece(body, bundle.source);
  for (const auto& [id, weight] : bundle.graph.weights) {
    const Tensor elements = weight->elements();
    addPiece(body, std::string_view(static_cast<const char*>(elements.data()),
                                    elements.numel() * bytesOf(elements.dtype())));
  }
  for (const Binary& binary : bundle.binaries) {
    addPiece(body, binary.symbol);
    addPiece(body, binary.bytes);
  }
  return fmt::format("{}{}\n{}\n{}", bundle_magic, version, digestOf({body}), body);
}

bool isBundle(std::string_view contents) {
  return contents.starts_with(bundle_magic);
}

Bundle decodeBundle(std::string contents, const std::string& file_name) {
  llvm::StringRef rest = llvm::StringRef(contents).substr(bundle_magic.size());
  int found = 0;
  if (!takeLine(rest).getAsInteger(10, found) && found > version)
    throwUserError(
        "{}: the bundle has version {}, and this release reads up to {}; use a later one",
        file_name, found, version);
  try {
    require(isBundle(contents) && found >= 1, "its first line is wrong");
    const llvm::StringRef digest = takeLine(rest);
    require(digest == digestOf({rest}), "its checksum is wrong");
    return decodeBody(rest);
  } catch (const Error& error) {
    throwUserError(
        "{}: the bundle is damaged ({}); copy it again as a binary file, or compile it again",
        file_name, error.what());
  }
}

}  // namespace fusewright
