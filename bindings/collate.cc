#include "bindings/collate.h"

#include <algorithm>

#include "bindings/errors.h"
#include "bindings/numpy.h"
#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/stages/batch.h"

namespace headrace::python {
namespace {

// Deeper structures, which may be cyclic, are left to Python and its recursion limit.
constexpr int kDeepest = 32;

// The usual structures and leaves are stacked here; a method gives null for any other.
class Stacking {
 public:
  explicit Stacking(Workspace& workspace) : workspace_(workspace) {}

  nb::object stack(Objects items, int depth = 0) {
    const auto is_of_first_type = [&](PyObject* item) {
      return Py_TYPE(item) == Py_TYPE(items[0]);
    };
    if (depth < kDeepest && std::ranges::all_of(items, is_of_first_type)) {
      if (nb::object batch = stack_alike(items, depth)) return batch;
    }
    const nb::object list = checked(PyList_New(0));
    for (PyObject* item : items) checked(PyList_Append(list.ptr(), item));
    return call(imported("headrace._collate", "stack_trees"), {list.ptr()});
  }

 private:
  nb::object stack_alike(Objects items, int depth) {
    PyObject* first = items[0];
    if (PyArray_CheckExact(first)) return stack_arrays(items);
    if (PyDict_CheckExact(first)) return stack_dicts(items, depth);
    if (PyTuple_CheckExact(first) || PyList_CheckExact(first)) return stack_sequences(items, depth);
    if (PyLong_CheckExact(first)) return stack_integers(items);
    if (PyFloat_CheckExact(first)) {
      return fill(DType::kFloat64, items,
                  [](PyObject* item, char* to) { store(to, PyFloat_AS_DOUBLE(item)); });
    }
    if (PyBool_Check(first))
      return fill(DType::kBool, items,
                  [](PyObject* item, char* to) { store(to, item == Py_True); });
    if (PyBytes_CheckExact(first)) return stack_bytes(items);
    if (PyArray_IsScalar(first, Number) || PyArray_IsScalar(first, Bool))
      return stack_scalars(items);
    return {};
  }

  template <class Write>
  static nb::object fill(DType dtype, Objects items, const Write& write) {
    nb::object batch = new_array(dtype, Shape{std::ssize(items)});
    char* data = PyArray_BYTES(as_array(batch));
    for (size_t i = 0; i < items.size(); ++i) write(items[i], data + i * item_size(dtype));
    return batch;
  }

  static nb::object stack_integers(Objects items) {
    bool fits = true;
    nb::object batch = fill(DType::kInt64, items, [&](PyObject* item, char* to) {
      int overflow = 0;
      store<int64_t>(to, PyLong_AsLongLongAndOverflow(item, &overflow));
      fits = fits && overflow == 0;
    });
    return fits ? batch : nb::object();
  }

  static nb::object stack_scalars(Objects items) {
    const nb::object descriptor =
        checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(items[0])));
    const std::optional<DType> dtype = dtype_of(reinterpret_cast<PyArray_Descr*>(descriptor.ptr()));
    if (!dtype || *dtype == DType::kBFloat16) return {};
    return fill(*dtype, items, [](PyObject* item, char* to) { PyArray_ScalarAsCtype(item, to); });
  }

  static nb::object stack_bytes(Objects items) {
    std::vector<std::string_view> strings;
    for (PyObject* item : items) strings.push_back(text_of(item));
    return string_array(DType::kBytes, Shape{std::ssize(items)}, strings, true);
  }

  nb::object stack_arrays(Objects items) {
    constexpr size_t kWorthReleasing = size_t{1} << 20;
    PyArrayObject* first = as_array(items[0]);
    const std::optional<DType> dtype = dtype_of(PyArray_DESCR(first));
    const auto is_alike = [&](PyObject* item) {
      PyArrayObject* array = as_array(item);
      return dtype_of(PyArray_DESCR(array)) == dtype && PyArray_IS_C_CONTIGUOUS(array) &&
             std::ranges::equal(shape_of(array), shape_of(first));
    };
    if (!dtype || !std::ranges::all_of(items, is_alike)) return {};
    Shape shape = {std::ssize(items)};
    shape.insert(shape.end(), shape_of(first).begin(), shape_of(first).end());
    nb::object batch = new_array(*dtype, shape);
    char* data = PyArray_BYTES(as_array(batch));
    const size_t each = PyArray_NBYTES(first);
    {
      const HostReleased released(each * items.size() >= kWorthReleasing);
      workspace_.parallel_for(items.size(), each * items.size(), [&](size_t begin, size_t end) {
        for (size_t i = begin; i < end; ++i)
          copy_bytes(data + i * each, {PyArray_BYTES(as_array(items[i])), each});
      });
    }
    return batch;
  }

  // Stacks what `pick` finds in each item; null if it finds nothing in one.
  template <class Pick>
  nb::object stack_children(Objects items, int depth, const Pick& pick) {
    const nb::object children = checked(PyTuple_New(std::ssize(items)));
    for (size_t i = 0; i < items.size(); ++i) {
      PyObject* child = pick(items[i]);
      if (child == nullptr) return {};
      PyTuple_SET_ITEM(children.ptr(), i, Py_NewRef(child));
    }
    return stack(items_of(children), depth + 1);
  }

  nb::object stack_dicts(Objects items, int depth) {
    const nb::object keys = checked(PyDict_Keys(items[0]));
    const auto has_as_many = [&](PyObject* item) {
      return PyDict_GET_SIZE(item) == Py_SIZE(keys.ptr());
    };
    const auto is_str = [](PyObject* key) { return PyUnicode_CheckExact(key); };
    if (!std::ranges::all_of(items, has_as_many) || !std::ranges::all_of(items_of(keys), is_str))
      return {};
    checked(PyList_Sort(keys.ptr()));
    nb::object batch = checked(PyDict_New());
    for (PyObject* key : items_of(keys)) {
      const nb::object values =
          stack_children(items, depth, [&](PyObject* item) { return PyDict_GetItem(item, key); });
      if (!values) return {};
      checked(PyDict_SetItem(batch.ptr(), key, values.ptr()));
    }
    return batch;
  }

  nb::object stack_sequences(Objects items, int depth) {
    const Py_ssize_t size = Py_SIZE(items[0]);
    if (!std::ranges::all_of(items, [&](PyObject* item) { return Py_SIZE(item) == size; }))
      return {};
    nb::object batch = checked(PyList_New(0));
    for (Py_ssize_t i = 0; i < size; ++i) {
      const nb::object values = stack_children(items, depth, [&](PyObject* item) {
        return i < Py_SIZE(item) ? items_of(item)[i] : nullptr;
      });
      if (!values) return {};
      checked(PyList_Append(batch.ptr(), values.ptr()));
    }
    return PyTuple_CheckExact(items[0]) ? checked(PyList_AsTuple(batch.ptr())) : batch;
  }

  Workspace& workspace_;
};

// Throws if the values, or those under one key of theirs, are None only in part.
void blame_missing(Objects values, const std::string& field) {
  const auto first = std::ranges::find(values, Py_None);
  if (first != values.end() && std::ranges::count(values, Py_None) < std::ssize(values))
    throw MissingInBatch(first - values.begin(), field);
  if (!field.empty() ||
      !std::ranges::all_of(values, [](PyObject* value) { return PyDict_Check(value); }))
    return;
  const nb::object keys = checked(PyDict_Keys(values[0]));
  for (PyObject* key : items_of(keys)) {
    if (!PyUnicode_CheckExact(key)) continue;
    std::vector<PyObject*> inner;
    for (PyObject* dict : values) inner.push_back(PyDict_GetItem(dict, key));
    blame_missing(inner, quote(text_of(key)));
  }
}

ColumnPtr stack_column(const ColumnPtr& column, BatchSizes sizes, Workspace& workspace) {
  ObjectBuilder batches(sizes.size());
  size_t first = 0;
  for (const size_t size : sizes) {
    const nb::object elements = export_slots({column, {}}, first, size);
    try {
      batches.add_value(stack_objects(items_of(elements), workspace));
    } catch (const PythonError&) {
      blame_missing(items_of(elements), "");
      throw;
    }
    first += size;
  }
  return batches.finish().values;
}

class FunctionCollator final : public Collator {
 public:
  FunctionCollator(std::string name, nb::handle function)
      : Collator(std::move(name), Venue::kUser), function_(function) {}

  Block collate(const Block& elements, BatchSizes sizes, Workspace& /*workspace*/) const override {
    const nb::object function = function_.lock();
    ObjectBuilder batches(sizes.size());
    size_t first = 0;
    for (const size_t size : sizes) {
      check_stop();
      try {
        batches.add_element(call(function, {export_slots(elements, first, size).ptr()}));
      } catch (const std::exception&) {
        batches.add_gap(python_failure(name()));
      }
      first += size;
    }
    return batches.finish();
  }

 private:
  const WeakFunction function_;
};

}  // namespace

nb::object stack_objects(Objects elements, Workspace& workspace) {
  return Stacking(workspace).stack(elements);
}

CollatorPtr make_python_stacker() { return make_stacker("batch", stack_column); }

CollatorPtr make_function_collator(std::string name, nb::handle function) {
  return std::make_shared<FunctionCollator>(std::move(name), function);
}

}  // namespace headrace::python
