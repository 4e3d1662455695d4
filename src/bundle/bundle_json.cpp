#include "bundle/bundle_json.h"

#include <bit>

#include "bundle/split_json.h"
#include "ir/faults.h"
#include "llvm/ADT/StringExtras.h"
#include "sizes/polynomial.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/json.h"

namespace fusewright {
namespace {

namespace json = llvm::json;

// One list of fields serves to write a struct and to read it. A field that is missing reads as its
// default, so a later version can add some.

template <class T, class Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

void fields(Is<Slide> auto& slide, auto field) {
  field("stride", slide.stride);
  field("padding", slide.padding);
  field("dilation", slide.dilation);
}

void fields(Is<Node> auto& node, auto field) {
  field("kind", node.kind);
  field("dtype", node.dtype);
  field("shape", node.shape);
  field("operands", node.operands);
  field("op", node.op);
  field("combiner", node.combiner);
  field("part", node.part);
  field("axes", node.axes);
  field("extent", node.extent);
  field("step", node.step);
  field("stream", node.stream);
  field("value", node.value);
  field("slides", node.slides);
  field("tf32", node.matmul.tf32);
  field("pad", node.matmul.pad);
  field("descending", node.ordering.descending);
  field("splits_zeros", node.ordering.splits_zeros);
  field("after_ties", node.ordering.after_ties);
  field("accumulates", node.accumulates);
  field("in_range", node.in_range);
  field("fault", node.fault);
  field("message", node.message);
  field("host_scalar", node.host_scalar);
  field("name", node.name);
  field("line", node.location.line);
  field("column", node.location.column);
}

// The format has no fields of their own for three attributes, and keeps them in "part" and "value".

Node asStored(Node node) {
  if (node.kind == NodeKind::Convolution) node.part = node.groups;
  if (node.kind == NodeKind::Opaque) node.part = node.call;
  if (node.kind == NodeKind::Contract) node.value = static_cast<int64_t>(node.multiplied_in);
  return node;
}

Node fromStored(Node node) {
  if (node.kind == NodeKind::Convolution) node.groups = std::exchange(node.part, 0);
  if (node.kind == NodeKind::Opaque) node.call = std::exchange(node.part, 0);
  if (node.kind != NodeKind::Contract) return node;
  const Scalar stored = std::exchange(node.value, {});
  for (const DType dtype : {DType::F16, DType::BF16}) {
    if (stored == Scalar(static_cast<int64_t>(dtype))) node.multiplied_in = dtype;
  }
  return node;
}

void fields(Is<Input> auto& input, auto field) {
  field("node", input.node);
  field("default", input.default_value);
}

/// A weight's elements are not in the JSON, but follow it in the file.
void fields(Is<WeightInput> auto& weight, auto field) {
  field("node", weight.node);
}

void fields(Is<Output> auto& output, auto field) {
  field("node", output.node);
  field("name", output.name);
  field("kind", output.kind);
  field("input", output.input);
}

void fields(Is<Graph> auto& graph, auto field) {
  field("name", graph.name);
  field("file", graph.files.front());
  field("random_streams", graph.random_streams);
  field("inputs", graph.inputs);
  field("weights", graph.weights);
  field("outputs", graph.outputs);
  field("nodes", graph.nodes);
}

void fields(Is<SizeRange> auto& range, auto field) {
  field("low", range.low);
  field("high", range.high);
  field("unit", range.unit);
}

void fields(Is<Field> auto& parameter, auto field) {
  field("kind", parameter.kind);
  field("dtype", parameter.dtype);
  field("number", parameter.number);
  field("layout", parameter.layout);
}

void fields(Is<LaunchPlan::Launch> auto& launch, auto field) {
  field("name", launch.name);
  field("blocks", launch.blocks);
  field("threads", launch.threads);
  field("cluster", launch.cluster);
  field("shared_bytes", launch.dynamic_shared_bytes);
  field("instructions", launch.instructions);
  field("fields", launch.fields);
}

void fields(Is<LaunchPlan::Action> auto& action, auto field) {
  field("launch", action.launch);
  field("call", action.call);
  field("results", action.results);
  field("allocations", action.allocations);
  field("releases", action.releases);
}

void fields(Is<LaunchPlan::Layout> auto& layout, auto field) {
  field("buffer", layout.buffer);
  field("strides", layout.strides);
  field("offset", layout.offset);
}

void fields(Is<Bundle::Entry> auto& entry, auto field) {
  field("ranges", entry.launch_plan.ranges);
  field("narrow", entry.launch_plan.narrow);
  field("host_nodes", entry.launch_plan.host_nodes);
  field("actions", entry.launch_plan.actions);
  field("layouts", entry.launch_plan.layouts);
  field("binaries", entry.binaries);
}

void fields(Is<Bundle::Section> auto& section, auto field) {
  field("chip", section.architecture.name);
  field("features", section.architecture.features);
  field("entries", section.entries);
  field("graph", section.graph);
}

void fields(Is<Bundle> auto& bundle, auto field) {
  field("graph", bundle.graph);
  field("ranges", bundle.ranges);
  field("batch_invariant", bundle.batch_invariant);
  field("sections", bundle.sections);
}

/// A graph that is stored by itself, with the parts that a bundle would find again in its source.
struct WholeGraph {
  Graph graph;
  std::vector<std::string> files;
  /// For each node, an index into `files`.
  std::vector<int> node_files;
  std::vector<Requirement> requirements;
  std::vector<std::string> unused_sizes;
};

void fields(Is<Requirement> auto& requirement, auto field) {
  field("left", requirement.left);
  field("relation", requirement.relation);
  field("right", requirement.right);
  field("reason", requirement.reason);
  field("line", requirement.location.line);
  field("file", requirement.location.file);
}

void fields(Is<WholeGraph> auto& whole, auto field) {
  field("graph", whole.graph);
  field("files", whole.files);
  field("node_files", whole.node_files);
  field("requirements", whole.requirements);
  field("unused_sizes", whole.unused_sizes);
}

// The names of each enum's values, in their order.

using Names = std::vector<std::string_view>;

Names namesOf(NodeKind /*kind*/) {
  return {"input",
          "constant",
          "size",
          "iota",
          "random_bits",
          "elementwise",
          "broadcast",
          "permute",
          "reshape",
          "slice",
          "flip",
          "window",
          "pad",
          "cat",
          "gather",
          "scatter",
          "reduce",
          "scan",
          "segment_reduce",
          "sort",
          "search",
          "opaque",
          "opaque_result",
          "matmul",
          "convolution",
          "scores",
          "attention",
          "stream_contract",
          "overwrite",
          "check",
          "row_grouped_matmul",
          "depth_grouped_matmul",
          "block_scaled_matmul"};
}

Names namesOf(Fault /*fault*/) {
  return {fault_names.begin(), fault_names.end()};
}

Names namesOf(Combiner /*combiner*/) {
  return {"sum", "prod", "max", "min", "argmax", "argmin", "welford", "max_sum_exp", "logsumexp"};
}

Names namesOf(Output::Kind /*kind*/) {
  return {"fresh", "in_place", "view"};
}

Names namesOf(Requirement::Relation /*relation*/) {
  return {"equal", "at_most", "one_or_equal"};
}

Names namesOf(Parameter::Kind /*kind*/) {
  return {"tensor_map", "pointer", "host_value", "size", "divisor", "random", "error_flag"};
}

Names namesOf(ExtentAtom::Kind /*kind*/) {
  return {"name", "quotient", "min", "max"};
}

Names namesOf(Op /*op*/) {
  Names names;
  for (const OpInfo& info : opTable()) names.push_back(info.name);
  return names;
}

Names namesOf(DType /*dtype*/) {
  Names names;
  for (const DType dtype : allDTypes()) names.push_back(dtypeName(dtype));
  return names;
}

template <class T>
concept Described = requires(T value) { fields(value, [](const char*, auto&) {}); };
template <class T>
concept List = requires(T list) { list.begin(); } && !std::same_as<T, std::string>;

/// A class, so that the overloads can call each other in any order.
struct Writer {
  static json::Value write(bool value) { return value; }
  static json::Value write(std::integral auto value) { return int64_t{value}; }
  static json::Value write(double value) { return value; }
  static json::Value write(const std::string& text) { return json::fixUTF8(text); }

  template <class T>
    requires std::is_enum_v<T>
  static json::Value write(T value) {
    return std::string(namesOf(value).at(static_cast<size_t>(value)));
  }

  /// JSON has no NaN, so floats are their bits.
  static json::Value write(const Scalar& value) {
    std::array<int64_t, 2> bits{};
    storeScalar(value, dtypeOf(value), bits.data());
    return json::Array{write(dtypeOf(value)), bits[0], bits[1]};
  }

  /// A number, or a list of terms. A term is a coefficient and then its atoms.
  static json::Value write(const Extent& extent) {
    if (const std::optional<int64_t> constant = extent.constant()) return *constant;
    json::Array terms;
    for (const Term& term : ExtentAlgebra::allTerms(extent)) {
      json::Array factors{term.coefficient};
      for (const AtomRef& atom : term.factors) {
        const bool is_name = atom->kind == ExtentAtom::Kind::Name;
        factors.push_back(is_name ? write(atom->text)
                                  : write(std::pair(atom->kind, atom->arguments)));
      }
      terms.push_back(std::move(factors));
    }
    return terms;
  }

  template <class T>
  static json::Value write(const std::optional<T>& value) {
    return value ? write(*value) : nullptr;
  }

  template <class A, class B>
  static json::Value write(const std::pair<A, B>& pair) {
    return json::Array{write(pair.first), write(pair.second)};
  }

  static json::Value write(const List auto& list) {
    json::Array array;
    for (const auto& element : list) array.push_back(write(element));
    return array;
  }

  static json::Value write(const Node& node) { return write<Node>(asStored(node)); }

  static json::Value write(const Described auto& value) {
    json::Object object;
    fields(value, [&](const char* name, const auto& field) { object[name] = write(field); });
    return object;
  }
};

template <class Maybe>
decltype(auto) expect(Maybe value, const char* what) {
  if (!value) throwUserError("expected {}", what);
  return value;
}

const json::Array& arrayOf(const json::Value& value, size_t least = 0) {
  const json::Array& array = *expect(value.getAsArray(), "a list");
  expect(array.size() >= least, "a longer list");
  return array;
}

struct Reader {
  static void read(const json::Value& from, bool& to) {
    to = *expect(from.getAsBoolean(), "a bool");
  }
  static void read(const json::Value& from, double& to) {
    to = *expect(from.getAsNumber(), "a number");
  }
  static void read(const json::Value& from, std::string& to) {
    to = expect(from.getAsString(), "a string")->str();
  }

  template <std::integral T>
  static void read(const json::Value& from, T& to) {
    // LLVM would convert a float that is too large.
    expect(as<double>(from) < 0x1p63 || from.getAsUINT64(), "a smaller number");
    const int64_t number = *expect(from.getAsInteger(), "an integer");
    expect(std::in_range<T>(number), "a smaller number");
    to = static_cast<T>(number);
  }

  template <class T>
    requires std::is_enum_v<T>
  static void read(const json::Value& from, T& to) {
    const Names names = namesOf(to);
    const auto found = llvm::find(names, as<std::string>(from));
    if (found == names.end()) throwUserError("'{}' is not known here", as<std::string>(from));
    to = static_cast<T>(found - names.begin());
  }

  static void read(const json::Value& from, Scalar& to) {
    const json::Array& parts = arrayOf(from, 3);
    const std::array bits{as<int64_t>(parts[1]), as<int64_t>(parts[2])};
    to = loadScalar(bits.data(), as<DType>(parts[0]));
  }

  static Extent atomFrom(const json::Value& from) {
    if (from.getAsString()) return Extent::named(as<std::string>(from));
    const auto [kind, arguments] = as<std::pair<ExtentAtom::Kind, std::vector<Extent>>>(from);
    expect(arguments.size() >= 2, "two extents");
    Extent result = arguments[0];
    for (const Extent& next : llvm::drop_begin(arguments)) {
      result = kind == ExtentAtom::Kind::Quotient ? result / next
               : kind == ExtentAtom::Kind::Min    ? min(result, next)
                                                  : max(result, next);
    }
    return result;
  }

  static void read(const json::Value& from, Extent& to) {
    to = from.getAsArray() != nullptr ? 0 : as<int64_t>(from);
    if (from.getAsArray() == nullptr) return;
    for (const json::Value& term : arrayOf(from)) {
      const json::Array& factors = arrayOf(term, 1);
      Extent product = as<int64_t>(factors[0]);
      for (const json::Value& atom : llvm::drop_begin(factors)) product = product * atomFrom(atom);
      to = to + product;
    }
  }

  template <class T>
  static void read(const json::Value& from, std::optional<T>& to) {
    if (!from.getAsNull()) to = as<T>(from);
  }

  template <class A, class B>
  static void read(const json::Value& from, std::pair<A, B>& to) {
    to = {as<A>(arrayOf(from, 2)[0]), as<B>(arrayOf(from, 2)[1])};
  }

  template <class Key, class T>
  static void read(const json::Value& from, std::map<Key, T>& to) {
    for (const json::Value& element : arrayOf(from)) to.insert(as<std::pair<Key, T>>(element));
  }

  static void read(const json::Value& from, List auto& to) {
    for (const json::Value& element : arrayOf(from)) read(element, to.emplace_back());
  }

  static void read(const json::Value& from, Node& to) {
    read<Node>(from, to);
    to = fromStored(std::move(to));
  }

  static void read(const json::Value& from, Described auto& to) {
    const json::Object& object = *expect(from.getAsObject(), "an object");
    fields(to, [&](const char* name, auto& field) {
      if (const json::Value* value = object.get(name)) read(*value, field);
    });
  }

  template <class T>
  static T as(const json::Value& from) {
    T value{};
    read(from, value);
    return value;
  }
};

}  // namespace

json::Value descriptionOf(const Bundle& bundle) {
  return Writer::write(bundle);
}

Bundle bundleFrom(llvm::StringRef description, int max_nesting) {
  // A parsed value takes a hundred times the memory of its text, and nearly all of the text is
  // entries. So those are parsed one at a time.
  constexpr int depth_of_section = 3;
  const auto parse = [&](llvm::StringRef text) {
    return parseJson(text, "its description", max_nesting);
  };
  const SplitJson split = splitOffLists(description, "entries", depth_of_section);
  auto bundle = Reader::as<Bundle>(parse(split.rest));
  if (split.lists.size() != bundle.sections.size()) throwUserError("a chip has no list of plans");
  for (auto [section, texts] : llvm::zip_equal(bundle.sections, split.lists)) {
    for (const llvm::StringRef text : texts)
      section.entries.push_back(Reader::as<Bundle::Entry>(parse(text)));
  }
  return bundle;
}

json::Value descriptionOf(const Graph& graph) {
  FW_INVARIANT(graph.weights.empty(), "only a bundle can hold weights");
  WholeGraph whole{graph, graph.files, {}, graph.requirements, graph.unused_sizes};
  for (const Node& node : graph.nodes) whole.node_files.push_back(node.location.file);
  return Writer::write(whole);
}

Graph graphFrom(const json::Value& description) {
  auto whole = Reader::as<WholeGraph>(description);
  Graph graph = std::move(whole.graph);
  graph.files = std::move(whole.files);
  for (const auto& [node, file] : llvm::zip(graph.nodes, whole.node_files))
    node.location.file = file;
  graph.requirements = std::move(whole.requirements);
  graph.unused_sizes = std::move(whole.unused_sizes);
  verify(graph);
  return graph;
}

}  // namespace fusewright
