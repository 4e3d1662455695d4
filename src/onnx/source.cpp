#include "onnx/source.h"

#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include <cstring>
#include <fstream>
#include <set>

#include "onnx/ops.h"
#include "onnx/sort_nodes.h"
#include "onnx/tensors.h"
#include "support/error.h"
#include "support/read_log.h"

namespace fusewright::onnx {
namespace {

constexpr int64_t least_opset = 11;
// A later opset may give an op an attribute that would be ignored here.
constexpr int64_t newest_opset = 29;
constexpr size_t listed_users = 5;

bool isStandard(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_(std::move(path)) {}

  Source read(const ::onnx::ModelProto& model) && {
    const ::onnx::GraphProto& graph = model.graph();
    source_.name = path_.stem().string();
    for (const auto& stored : graph.initializer()) {
      if (std::optional<Tensor> tensor =
              tensorOf(stored, fmt::format("initializer '{}'", stored.name())))
        source_.initializers.emplace(stored.name(), std::move(*tensor));
    }
    if (graph.sparse_initializer_size() > 0)
      missing_["a sparse initializer"].emplace_back("the graph");
    for (const auto& input : graph.input()) {
      if (!source_.initializers.contains(input.name())) addInput(input);
    }
    for (const auto& node : graph.node()) addNode(node);
    std::set<std::string> output_names;
    for (const auto& output : graph.output()) {
      if (output_names.insert(output.name()).second) source_.outputs.push_back(output.name());
    }
    for (const auto& opset : model.opset_import()) {
      if (isStandard(opset.domain())) source_.opset = opset.version();
    }
    if (source_.opset < least_opset || source_.opset > newest_opset)
      missing_[fmt::format("opset {}, outside {} to {}", source_.opset, least_opset, newest_opset)]
          .emplace_back("the model");
    if (!missing_.empty()) throwMissing();
    sortNodes(source_);
    return std::move(source_);
  }

 private:
  bool supports(int64_t type, const std::string& user) {
    if (!findDType(type)) missing_["the type " + nameOfType(type)].push_back(user);
    return findDType(type).has_value();
  }

  std::optional<Tensor> tensorOf(const ::onnx::TensorProto& stored, const std::string& user) try {
    if (!supports(stored.data_type(), user)) return std::nullopt;
    return tensorFrom(stored, path_);
  } catch (const UserError& error) {
    throwUserError("{}: {}", user, error.what());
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

  void addInput(const ::onnx::ValueInfoProto& input) {
    const std::string user = fmt::format("input '{}'", input.name());
    if (!input.type().has_tensor_type())
      return missing_["an input that is no tensor"].push_back(user);
    const auto& type = input.type().tensor_type();
    if (!supports(type.elem_type(), user)) return;
    SourceInput& added =
        source_.inputs.emplace_back(SourceInput{input.name(), dtypeFor(type.elem_type())});
    if (!type.has_shape()) return;
    Shape& shape = added.shape.emplace();
    for (const auto& axis : type.shape().dim())
      shape.push_back(axis.has_dim_value() && axis.dim_value() >= 0 ? Extent(axis.dim_value())
                                                                    : sizeFor(axis.dim_param()));
  }

  Attribute attributeOf(const ::onnx::AttributeProto& stored, const std::string& user) {
    using Stored = ::onnx::AttributeProto;
    switch (stored.type()) {
      case Stored::INT: return stored.i();
      case Stored::FLOAT: return double{stored.f()};
      case Stored::STRING: return stored.s();
      case Stored::INTS: return std::vector<int64_t>(stored.ints().begin(), stored.ints().end());
      case Stored::FLOATS:
        return std::vector<double>(stored.floats().begin(), stored.floats().end());
      case Stored::TENSOR:
        if (std::optional<Tensor> tensor = tensorOf(stored.t(), user)) return std::move(*tensor);
        return {};
      default: return {};
    }
  }

  void addNode(const ::onnx::NodeProto& node) {
    const std::string user = node.name().empty() ? fmt::format("node {}", source_.nodes.size())
                                                 : fmt::format("node '{}'", node.name());
    SourceNode& added = source_.nodes.emplace_back();
    added.op = isStandard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
    added.label = fmt::format("{} ({})", user, added.op);
    added.inputs.assign(node.input().begin(), node.input().end());
    added.outputs.assign(node.output().begin(), node.output().end());
    for (const auto& stored : node.attribute())
      added.attributes.emplace(stored.name(), attributeOf(stored, user));
    if (!opTable().contains(added.op)) missing_["the op " + added.op].push_back(user);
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
  Source source_;
  std::map<std::string, Extent> sizes_;
  std::set<std::string> size_names_;
  size_t renamed_ = 0;
  /// Maps each op or type that is not supported to the parts of the model that use it.
  std::map<std::string, std::vector<std::string>> missing_;
};

}  // namespace

Source readSource(const std::filesystem::path& path) {
  ReadLog::note(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) throwUserError("cannot open it: {}", std::generic_category().message(errno));
  ::onnx::ModelProto model;
  if (!model.ParseFromIstream(&file) || model.graph().output_size() == 0)
    throwUserError("it is no ONNX model, or it is damaged");
  return Reader(path).read(model);
}

}  // namespace fusewright::onnx
