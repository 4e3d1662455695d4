#include "tracing.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "api/tracer.h"
#include "program.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace fusewright::python {
namespace {

Traced::List listOf(nb::handle items);

/// The object is a handle, None, a number, a string, or a list of those.
Traced tracedOf(nb::handle object) {
  if (nb::isinstance<Traced>(object)) return nb::cast<Traced>(object);
  if (object.is_none()) return {};
  if (nb::isinstance<nb::str>(object)) return {nb::cast<std::string>(object)};
  if (nb::isinstance<nb::list>(object)) return {listOf(object)};
  const auto number = std::get<Scalar>(argumentOf(object, false));
  if (const auto* integer = std::get_if<int64_t>(&number)) return {Extent(*integer)};
  return {number};
}

Traced::List listOf(nb::handle items) {
  Traced::List list;
  for (const nb::handle item : items) list.push_back(tracedOf(item));
  return list;
}

std::optional<Traced> optionalOf(nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(tracedOf(object));
}

/// A handle, or a list of handles.
nb::object objectOf(Traced traced) {
  auto* items = std::get_if<Traced::List>(&traced.content);
  if (items == nullptr) return nb::cast(std::move(traced));
  nb::list list;
  for (Traced& item : *items) list.append(std::move(item));
  return list;
}

/// A number or an extent counts as a host scalar.
Value valueOf(const Traced& traced) {
  if (const auto* extent = std::get_if<Extent>(&traced.content)) return {*extent};
  if (const auto* number = std::get_if<Scalar>(&traced.content)) return Value(*number);
  return std::get<Value>(traced.content);
}

nb::object shapeOf(const Traced& traced) {
  Traced::List extents;
  for (const Extent& extent : valueOf(traced).shape()) extents.push_back({extent});
  return objectOf({std::move(extents)});
}

std::optional<std::string> formulaOf(const Traced& traced) {
  const auto* extent = std::get_if<Extent>(&traced.content);
  return extent != nullptr ? std::optional(extent->str()) : std::nullopt;
}

nb::object call(Tracer& tracer, std::string_view function, const nb::list& arguments,
                const nb::dict& keywords) {
  std::map<std::string, Traced> named;
  for (const auto& [keyword, argument] : keywords)
    named.emplace(nb::cast<std::string>(keyword), tracedOf(argument));
  return objectOf(tracer.call(function, listOf(arguments), named));
}

Traced subscript(Tracer& tracer, const Traced& x, const nb::list& indices) {
  std::vector<TracedIndex> converted;
  for (const nb::handle index : indices) converted.push_back(listOf(index));
  return {tracer.subscript(x, converted)};
}

nb::dict dtypeHandles() {
  nb::dict handles;
  for (const DType dtype : Tracer::dtypes()) handles[nb::cast(dtypeName(dtype))] = Traced{dtype};
  return handles;
}

}  // namespace

void bindTracing(nb::module_& module) {
  nb::class_<Traced>(module, "Handle")
      .def_prop_ro("dtype", [](const Traced& self) { return dtypeName(valueOf(self).dtype()); })
      .def_prop_ro("shape", &shapeOf)
      .def_prop_ro("formula", &formulaOf);
  nb::class_<Tracer>(module, "Tracer")
      .def(nb::init<const std::string&>())
      .def("set_location", [](Tracer& self, const nb::bytes& file,
                              int line) { self.setLocation({file.c_str(), file.size()}, line); })
      .def("declare_size",
           [](Tracer& self, const std::string& name) { return Traced{self.declareSize(name)}; })
      .def(
          "declare_input",
          [](Tracer& self, const std::string& name, const Traced& dtype, nb::handle shape) {
            return Traced{
                self.declareInput(name, std::get<DType>(dtype.content), optionalOf(shape))};
          },
          "name"_a, "dtype"_a, "shape"_a.none())
      .def(
          "declare_output",
          [](Tracer& self, nb::handle value, nb::handle input) {
            self.declareOutput(tracedOf(value), optionalOf(input));
          },
          "value"_a.none(), "input"_a.none())
      .def("call", &call)
      .def("apply_operator",
           [](Tracer& self, std::string_view symbol, const nb::list& operands) {
             return self.applyOperator(symbol, listOf(operands));
           })
      .def("subscript", &subscript)
      .def("name", &Tracer::name)
      .def("finish", [](Tracer& self, bool batch_invariant) {
        return Program(Executable(self.finish()), batch_invariant);
      });
  module.def("dtype_handles", &dtypeHandles);
}

}  // namespace fusewright::python
