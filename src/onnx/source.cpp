#include "onnx/source.h"

#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include <cstring>
#include <fstream>
#include <set>

#include "onnx/fold_constants.h"
#include "onnx/graphs.h"
#include "onnx/join_products.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"
#include "onnx/unsigned_ops.h"
#include "support/error.h"
#include "support/host_memory.h"
#include "support/read_log.h"

namespace fusewright::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::GraphProto;
using ::onnx::NodeProto;

constexpr size_t listed_users = 5;
constexpr int max_nesting = 32;

bool isStandard(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

std::string qualified(const std::string& domain, const std::string& name) {
  return isStandard(domain) ? name : domain + "." + name;
}

/// The bytes of each field with this number that the installed classes are too old to know.
std::vector<std::string> newerFields(const google::protobuf::Message& message, int number) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  std::vector<std::string> fields;
  for (int position = 0; position < unknown.field_count(); ++position) {
    const auto& field = unknown.field(position);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED)
      fields.emplace_back(field.length_delimited());
  }
  return fields;
}

/// The same for a field that the installed classes may or may not know. A text is given as it is.
std::vector<std::string> fieldsOf(const google::protobuf::Message& message, int number) {
  const auto* field = message.GetDescriptor()->FindFieldByNumber(number);
  if (field == nullptr) return newerFields(message, number);
  const auto* reflection = message.GetReflection();
  if (!field->is_repeated()) return {reflection->GetString(message, field)};
  std::vector<std::string> fields;
  for (int position = 0; position < reflection->FieldSize(message, field); ++position)
    fields.push_back(reflection->GetRepeatedMessage(message, field, position).SerializeAsString());
  return fields;
}

// The numbers of fields that came with IR versions 9 and 10.
constexpr int node_overload_field = 8;
constexpr int function_defaults_field = 11;
constexpr int function_overload_field = 13;

/// What tells a function from the model's others: its qualified name, and its overload.
using FunctionKey = std::pair<std::string, std::string>;

FunctionKey functionKey(std::string name, const std::vector<std::string>& overloads) {
  return {std::move(name), overloads.empty() ? "" : overloads.back()};
}

/// Where in the model a node stands.
struct Scope {
  int64_t opset = 0;
  /// Inside a function: the attributes of its call.
  std::map<std::string, AttributeProto> arguments;
  /// What follows a node's name in messages, such as " in node 'loop'".
  std::string suffix;
  int depth = 0;

  Scope inside(const std::string& node) const {
    if (depth == max_nesting)
      throwUserError(
          "its subgraphs and functions nest more than {} deep, or a function calls itself",
          max_nesting);
    return {opset, arguments, " in " + node, depth + 1};
  }

  /// Follows a reference to an attribute of the function's call. Gives nothing if the call has
  /// none.
  std::optional<AttributeProto> resolved(const AttributeProto& attribute) const {
    if (attribute.ref_attr_name().empty()) return attribute;
    const auto found = arguments.find(attribute.ref_attr_name());
    if (found == arguments.end()) return std::nullopt;
    return found->second;
  }
};

/// Makes the values that the node's subgraphs take from around them inputs of both.
void closeSubgraphs(SourceNode& node) {
  std::set<std::string> captured;
  std::vector<GraphRef*> subgraphs;
  for (auto& [name, attribute] : node.attributes) {
    auto* subgraph = std::get_if<GraphRef>(&attribute);
    if (subgraph == nullptr) continue;
    subgraphs.push_back(subgraph);
    for (const std::string& free : freeNames(**subgraph)) captured.insert(free);
  }
  for (GraphRef* subgraph : subgraphs) {
    SourceGraph closed = **subgraph;
    const Names used = freeNames(closed);
    for (const std::string& name : captured)
      closed.inputs.push_back(std::ranges::binary_search(used, name) ? name : "");
    *subgraph = std::make_shared<const SourceGraph>(std::move(closed));
  }
  // A Loop may leave off both its trip count and its condition.
  if (node.op == "Loop" && node.inputs.size() < 2) node.inputs.resize(2);
  node.inputs.insert(node.inputs.end(), captured.begin(), captured.end());
  node.captures = captured.size();
}

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_(std::move(path)) {}

  Source read(::onnx::ModelProto& model) && {
    GraphProto& stored = *model.mutable_graph();
    if (stored.output_size() == 0) throwUserError("it is no ONNX model, or it is damaged");
    for (const FunctionProto& function : model.functions()) {
      const std::string name = qualified(function.domain(), function.name());
      functions_[functionKey(name, fieldsOf(function, function_overload_field))] = &function;
    }
    const Scope scope{.opset = opsetIn(model, 0, "the model")};
    Source source{.name = path_.empty() ? "model" : path_.stem().string()};
    SourceGraph& graph = source.graph;

    std::set<std::string> constants;
    for (::onnx::TensorProto& initializer : *stored.mutable_initializer()) {
      if (constants.insert(initializer.name()).second) addInitializer(graph, initializer);
      // The file's copy is freed now, so that the weights are never in memory twice.
      if (const std::unique_ptr<std::string> raw{initializer.release_raw_data()})
        discardPages(raw->data(), std::ssize(*raw));
    }
    for (const auto& input : stored.input()) {
      if (constants.contains(input.name())) continue;
      source.inputs.push_back(declarationOf(input, "input"));
      graph.inputs.push_back(input.name());
    }
    std::set<std::string> output_names;
    for (const auto& output : stored.output()) {
      if (!output_names.insert(output.name()).second) continue;
      source.outputs.push_back(declarationOf(output, "output"));
      graph.outputs.push_back(output.name());
    }
    addNodes(graph, stored, scope);
    if (!missing_.empty()) throwMissing();
    for (const auto& [name, type] : unsigned_values_) crossAsSigned(graph, name, type);
    tidy(graph);
    source.sizes = std::move(sizes_);
    return source;
  }

 private:
  static void tidy(SourceGraph& graph) {
    sortNodes(graph);
    joinQuantizedProducts(graph);
    removeDeadNodes(graph);
    foldConstantNodes(graph);
    foldBiases(graph);
  }

  /// The version of the standard domain that a model or a function imports.
  int64_t opsetIn(const auto& importer, int64_t otherwise, const std::string& user) {
    int64_t opset = otherwise;
    for (const auto& imported : importer.opset_import()) {
      if (isStandard(imported.domain())) opset = imported.version();
    }
    if (opset < least_opset || opset > newest_opset)
      missing_[fmt::format("opset {}, outside {} to {}", opset, least_opset, newest_opset)]
          .push_back(user);
    return opset;
  }

  /// Sets the node's attribute `name` to the tensor.
  void setTensor(SourceNode& node, const std::string& name, const ::onnx::TensorProto& stored,
                 const std::string& user) try {
    const int64_t type = stored.data_type();
    const bool is_narrow = node.op == "Constant" && findNarrowType(type);
    if (!is_narrow && !findDType(type))
      return missing_["the type " + nameOfType(type)].push_back(user);
    node.attributes[name] = tensorFrom(stored, path_);
    if (is_narrow) node.attributes[narrow_type_attribute] = type;
  } catch (const UserError& error) {
    throwUserError("{}: {}", user, error.what());
  }

  void addInitializer(SourceGraph& graph, const ::onnx::TensorProto& stored) {
    const std::string user = fmt::format("initializer '{}'", stored.name());
    graph.nodes.push_back({.op = "Constant", .label = user, .outputs = {stored.name()}});
    setTensor(graph.nodes.back(), "value", stored, user);
  }

  /// The named size for a dimension's name, which may be any text, such as "past_length + 1". A
  /// dimension without a name gets a new size.
  Extent sizeFor(const std::string& text) {
    if (const auto known = sizes_.find(text); known != sizes_.end()) return known->second;
    std::string name =
        text.empty() || std::isdigit(static_cast<unsigned char>(text[0])) != 0 ? "n" + text : text;
    std::ranges::replace_if(
        name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
    for (const std::string base = name; !size_names_.insert(name).second;)
      name = fmt::format("{}_{}", base, size_names_.size() + ++renamed_);
    if (!text.empty()) sizes_.emplace(text, Extent::named(name));
    return Extent::named(name);
  }

  /// `role` is "input" or "output". An output may have no type at all.
  TensorInfo declarationOf(const ::onnx::ValueInfoProto& value, const std::string& role) {
    TensorInfo declared{value.name()};
    const std::string user = fmt::format("{} '{}'", role, value.name());
    const auto& type = value.type().tensor_type();
    if (role == "output" && value.type().value_case() == ::onnx::TypeProto::VALUE_NOT_SET)
      return declared;
    if (!value.type().has_tensor_type()) {
      missing_[fmt::format("an {} that is no tensor", role)].push_back(user);
      return declared;
    }
    const int64_t twin = signedTwinOf(type.elem_type());
    declared.is_unsigned = twin != 0;
    if (declared.is_unsigned) unsigned_values_.emplace(value.name(), type.elem_type());
    declared.dtype = findDType(declared.is_unsigned ? twin : type.elem_type());
    if (!declared.dtype && (role == "input" || type.elem_type() != 0))
      missing_["the type " + nameOfType(type.elem_type())].push_back(user);
    if (!type.has_shape()) return declared;
    Shape& shape = declared.shape.emplace();
    for (const auto& axis : type.shape().dim())
      shape.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? Extent(axis.dim_value())
                                                                    : sizeFor(axis.dim_param()));
    return declared;
  }

  GraphRef subgraphOf(const GraphProto& stored, const Scope& scope) {
    SourceGraph graph;
    for (const auto& input : stored.input()) graph.inputs.push_back(input.name());
    for (const auto& output : stored.output()) graph.outputs.push_back(output.name());
    for (const auto& initializer : stored.initializer()) addInitializer(graph, initializer);
    addNodes(graph, stored, scope);
    tidy(graph);
    return std::make_shared<const SourceGraph>(std::move(graph));
  }

  void setAttribute(SourceNode& node, const std::string& name, const AttributeProto& stored,
                    const std::string& user, const Scope& scope) {
    Attribute& attribute = node.attributes[name];
    switch (stored.type()) {
      case AttributeProto::INT: attribute = stored.i(); break;
      case AttributeProto::FLOAT: attribute = double{stored.f()}; break;
      case AttributeProto::STRING: attribute = stored.s(); break;
      case AttributeProto::INTS:
        attribute = Integers(stored.ints().begin(), stored.ints().end());
        break;
      case AttributeProto::FLOATS:
        attribute = std::vector<double>(stored.floats().begin(), stored.floats().end());
        break;
      case AttributeProto::STRINGS:
        attribute = Names(stored.strings().begin(), stored.strings().end());
        break;
      case AttributeProto::TENSOR: setTensor(node, name, stored.t(), user); break;
      case AttributeProto::GRAPH: attribute = subgraphOf(stored.g(), scope.inside(user)); break;
      default: break;
    }
  }

  void addNodes(SourceGraph& graph, const GraphProto& stored, const Scope& scope) {
    if (stored.sparse_initializer_size() > 0)
      missing_["a sparse initializer"].push_back("the graph" + scope.suffix);
    for (int number = 0; number < stored.node_size(); ++number)
      addNode(graph, stored.node(number), number, scope);
  }

  void addNode(SourceGraph& graph, const NodeProto& stored, int number, const Scope& scope) {
    if (++node_count_ > max_nodes)
      throwUserError("it has more than {} nodes once its functions are inlined", max_nodes);
    const std::string name =
        stored.name().empty() ? std::to_string(number) : "'" + stored.name() + "'";
    const std::string user = "node " + name + scope.suffix;
    SourceNode node{.op = qualified(stored.domain(), stored.op_type()),
                    .opset = scope.opset,
                    .inputs = {stored.input().begin(), stored.input().end()},
                    .outputs = {stored.output().begin(), stored.output().end()}};
    node.label = fmt::format("node {} ({}){}", name, node.op, scope.suffix);
    const auto function =
        functions_.find(functionKey(node.op, fieldsOf(stored, node_overload_field)));
    if (function != functions_.end())
      return addCall(graph, node, *function->second,
                     scopeOfCall(stored, *function->second, user, scope));

    for (const AttributeProto& attribute : stored.attribute()) {
      if (const std::optional<AttributeProto> given = scope.resolved(attribute))
        setAttribute(node, attribute.name(), *given, user, scope);
    }
    closeSubgraphs(node);
    if (!opTables().has(node.op)) missing_["the op " + node.op].push_back(user);
    graph.nodes.push_back(std::move(node));
  }

  Scope scopeOfCall(const NodeProto& call, const FunctionProto& function, const std::string& user,
                    const Scope& scope) {
    Scope inner = scope.inside(user);
    inner.opset = opsetIn(function, scope.opset, fmt::format("function '{}'", function.name()));
    inner.arguments.clear();
    for (const std::string& bytes : fieldsOf(function, function_defaults_field)) {
      AttributeProto fallback;
      if (fallback.ParseFromString(bytes)) inner.arguments[fallback.name()] = fallback;
    }
    for (const AttributeProto& attribute : call.attribute()) {
      if (const std::optional<AttributeProto> given = scope.resolved(attribute))
        inner.arguments[attribute.name()] = *given;
    }
    return inner;
  }

  void addCall(SourceGraph& graph, const SourceNode& call, const FunctionProto& function,
               const Scope& scope) {
    SourceGraph body{.inputs = {function.input().begin(), function.input().end()},
                     .outputs = {function.output().begin(), function.output().end()}};
    const std::string name = fmt::format("{}_{}", function.name(), node_count_);
    for (int number = 0; number < function.node_size(); ++number)
      addNode(body, function.node(number), number, scope);
    try {
      std::ranges::move(inlined(body, name, call.inputs, call.outputs),
                        std::back_inserter(graph.nodes));
    } catch (const UserError& error) {
      throwUserError("{}: {}", call.label, error.what());
    }
  }

  [[noreturn]] void throwMissing() {
    std::string text = "the model needs what is not supported:";
    for (auto& [what, users] : missing_) {
      const size_t count = users.size();
      users.resize(std::min(count, listed_users));
      text += fmt::format("\n  {}, in {}", what, fmt::join(users, ", "));
      if (count > users.size()) text += fmt::format(" and {} more", count - users.size());
    }
    throw UserError(text);
  }

  std::filesystem::path path_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  int64_t node_count_ = 0;
  std::map<std::string, Extent> sizes_;
  std::set<std::string> size_names_;
  size_t renamed_ = 0;
  /// The ONNX types of the inputs and outputs that are unsigned, and wider than a byte.
  std::map<std::string, int64_t> unsigned_values_;
  /// Maps each op or type that is not supported to the parts of the model that use it.
  std::map<std::string, std::vector<std::string>> missing_;
};

}  // namespace

Source readSource(const std::filesystem::path& path) {
  ReadLog::note(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) throwUserError("cannot open it: {}", std::generic_category().message(errno));
  ::onnx::ModelProto model;
  if (!model.ParseFromIstream(&file)) model.Clear();
  return Reader(path).read(model);
}

Source parseSource(std::span<const std::byte> contents) {
  if (!std::in_range<int>(contents.size())) throwUserError("it has more than 2 GiB");
  ::onnx::ModelProto model;
  if (!model.ParseFromArray(contents.data(), static_cast<int>(contents.size()))) model.Clear();
  return Reader({}).read(model);
}

}  // namespace fusewright::onnx
