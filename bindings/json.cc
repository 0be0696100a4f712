#include "bindings/json.h"

#include <algorithm>

#include "bindings/numpy.h"
#include "bindings/objects.h"

namespace headrace::python {
namespace {

constexpr int kDeepestState = 500;

bool is_plain_scalar(PyObject* object) {
  return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

// A file's name may hold surrogates.
bool is_encodable(PyObject* text) {
  if (PyUnicode_AsUTF8AndSize(text, nullptr) != nullptr) return true;
  PyErr_Clear();
  return false;
}

Json convert(PyObject* object, int depth);

Json convert_dict(PyObject* dict, int depth) {
  const nb::object pairs = checked(PyMapping_Items(dict));
  Json::Dict entries;
  for (PyObject* pair : items_of(pairs)) {
    PyObject* key = items_of(pair)[0];
    if (PyUnicode_Check(key) ? !is_encodable(key) : !PyLong_CheckExact(key)) return Json::Opaque{};
    // An integer key becomes a string, as it does in JSON.
    entries.emplace_back(text_of(checked(PyObject_Str(key))),
                         convert(items_of(pair)[1], depth + 1));
  }
  return entries;
}

Json convert_value(PyObject* object, int depth) {
  if (object == Py_None) return {};
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyUnicode_Check(object) && !is_encodable(object)) return Json::Opaque{};
  if (PyUnicode_Check(object) || PyBytes_Check(object)) return std::string(text_of(object));
  if (PyDict_Check(object)) return convert_dict(object, depth);
  if (PyList_Check(object) || PyTuple_Check(object)) {
    const nb::object items = checked(PySequence_Tuple(object));
    Json::List list;
    for (PyObject* item : items_of(items)) list.push_back(convert(item, depth + 1));
    return list;
  }
  if (PyLong_Check(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow == 0 ? Json(value) : Json(Json::HugeInteger{});
  }
  // Checkpoint libraries hand back mappings of their own, and numbers as NumPy's or JAX's.
  if (checked(PyObject_IsInstance(object, imported("collections.abc", "Mapping").ptr())) != 0)
    return convert_dict(object, depth);
  const nb::object rank = nb::getattr(object, "ndim", nb::none());
  if (PyLong_CheckExact(rank.ptr()) && as_integer(rank) == 0 && nb::hasattr(object, "item")) {
    const nb::object item = checked(PyObject_CallMethod(object, "item", nullptr));
    if (is_plain_scalar(item.ptr())) return convert_value(item.ptr(), depth);
  }
  return Json::Opaque{};
}

Json convert(PyObject* object, int depth) {
  if (depth > kDeepestState)
    fail(ErrorKind::kValue, "a state is limited to ", kDeepestState, " levels of nesting");
  Json json = convert_value(object, depth);
  if (!is_plain_scalar(object) || std::holds_alternative<Json::HugeInteger>(json.value()) ||
      std::holds_alternative<Json::Opaque>(json.value())) {
    json.set_original(share(object));
  }
  return json;
}

// Null for anything but a shallow tree of dicts and lists.
nb::object quick_copy(PyObject* object, int levels_left) {
  if (is_plain_scalar(object)) return nb::borrow(object);
  if (levels_left == 0) return {};
  if (PyList_CheckExact(object)) {
    nb::object copy = checked(PySequence_List(object));
    for (Py_ssize_t i = 0; i < Py_SIZE(copy.ptr()); ++i) {
      nb::object item = quick_copy(items_of(copy)[i], levels_left - 1);
      if (!item) return {};
      checked(PyList_SetItem(copy.ptr(), i, item.release().ptr()));
    }
    return copy;
  }
  if (!PyDict_CheckExact(object)) return {};
  nb::object copy = checked(PyDict_Copy(object));
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(copy.ptr(), &place, &key, &value);) {
    const nb::object item = quick_copy(value, levels_left - 1);
    if (!item) return {};
    checked(PyDict_SetItem(copy.ptr(), key, item.ptr()));
  }
  return copy;
}

}  // namespace

Json to_json(nb::handle object) { return convert(object.ptr(), 0); }

Json opaque_json(nb::handle object) {
  Json json = Json::Opaque{};
  json.set_original(share(object));
  return json;
}

nb::object from_json(const Json& json) {
  // A list whose original is the type `tuple` itself stands for a tuple.
  const bool is_tuple =
      json.original().get() == &PyTuple_Type && std::holds_alternative<Json::List>(json.value());
  if (json.original() && !is_tuple)
    return deep_copy(static_cast<const PyObject*>(json.original().get()));
  const Json::Value& value = json.value();
  if (const auto* flag = std::get_if<bool>(&value)) return nb::bool_(*flag);
  if (const auto* number = std::get_if<int64_t>(&value)) return integer(*number);
  if (const auto* number = std::get_if<double>(&value)) return checked(PyFloat_FromDouble(*number));
  if (const auto* text = std::get_if<std::string>(&value)) return make_message(*text);
  if (const auto* items = std::get_if<Json::List>(&value)) {
    nb::object list = checked(PyList_New(0));
    for (const Json& item : *items) checked(PyList_Append(list.ptr(), from_json(item).ptr()));
    return is_tuple ? checked(PyList_AsTuple(list.ptr())) : list;
  }
  if (const auto* entries = std::get_if<Json::Dict>(&value)) {
    nb::object dict = checked(PyDict_New());
    for (const auto& [key, item] : *entries) {
      checked(PyDict_SetItem(dict.ptr(), make_message(key).ptr(), from_json(item).ptr()));
    }
    return dict;
  }
  return nb::none();
}

nb::object deep_copy(nb::handle object) {
  if (nb::object copy = quick_copy(object.ptr(), 16)) return copy;
  return call(imported("copy", "deepcopy"), {object.ptr()});
}

}  // namespace headrace::python
