#include "fusewright/fusion.h"

#include "ir/graph.h"

namespace fusewright {

const std::string& Fusion::name() const {
  return graph_->name;
}

std::vector<std::string> Fusion::inputNames() const {
  std::vector<std::string> names;
  names.reserve(graph_->inputs.size());
  for (const Input& input : graph_->inputs) names.push_back(graph()[input.node].name);
  return names;
}

std::vector<std::string> Fusion::outputNames() const {
  std::vector<std::string> names;
  names.reserve(graph_->outputs.size());
  for (const Output& output : graph_->outputs) names.push_back(output.name);
  return names;
}

}  // namespace fusewright
