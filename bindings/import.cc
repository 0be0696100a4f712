#include "bindings/import.h"

#include <algorithm>
#include <limits>

#include "bindings/numpy.h"
#include "bindings/objects.h"
#include "headrace/base/bytes.h"
#include "headrace/data/gather.h"
#include "headrace/data/missing.h"

namespace headrace::python {
namespace {

using Importer = FunctionRef<ColumnPtr(const ColumnPtr&)>;

ColumnPtr row_by_row(const ColumnPtr& column, Importer import) {
  std::vector<RowRange> rows;
  for (size_t row = 0; row < column->rows; ++row)
    rows.push_back({import(slice(column, row, 1)), 0, 1});
  return gather(rows);
}

bool is_text(PyObject* object) { return PyBytes_Check(object) || PyUnicode_Check(object); }
DType text_dtype(PyObject* text) { return PyBytes_Check(text) ? DType::kBytes : DType::kStr; }

bool is_list(PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); }
bool is_buffer(PyObject* object) { return PyByteArray_Check(object) || PyMemoryView_Check(object); }

PyObject* first_item(PyObject* object) {
  for (int depth = 0; depth < NPY_MAXDIMS && is_list(object) && Py_SIZE(object) > 0; ++depth)
    object = items_of(object)[0];
  return object;
}

bool holds_only_integers(PyObject* object, int depth = 0) {
  if (!is_list(object)) return PyLong_Check(object) || PyArray_IsScalar(object, Integer);
  return depth < NPY_MAXDIMS && Py_SIZE(object) > 0 &&
         std::ranges::all_of(items_of(object), [depth](PyObject* item) {
           return holds_only_integers(item, depth + 1);
         });
}

// By name, so that neither pandas nor numpy.ma has to be imported.
bool has_base_named(PyObject* object, std::string_view name) {
  for (const PyTypeObject* type = Py_TYPE(object); type != nullptr; type = type->tp_base) {
    const std::string_view full = type->tp_name;
    if (full.substr(full.rfind('.') + 1) == name) return true;
  }
  return false;
}

bool is_masked_array(PyObject* object) {
  return !PyArray_CheckExact(object) && PyArray_Check(object) &&
         has_base_named(object, "MaskedArray");
}

bool has_masked_items(PyObject* object, int depth = 0) {
  if (is_masked_array(object))
    return call(imported("numpy.ma", "is_masked"), {object}).ptr() == Py_True;
  if (!is_list(object) || depth >= NPY_MAXDIMS) return false;
  // By index, since Python code runs meanwhile.
  for (Py_ssize_t i = 0; i < Py_SIZE(object); ++i) {
    PyObject* item = items_of(object)[i];
    if (PyLong_CheckExact(item) || PyFloat_CheckExact(item)) continue;
    if (has_masked_items(nb::borrow(item).ptr(), depth + 1)) return true;
  }
  return false;
}

// None, and what pandas and NumPy have in its place.
bool is_absent(PyObject* object) {
  if (object == Py_None) return true;
  if (PyLong_CheckExact(object) || PyFloat_CheckExact(object) || is_text(object) ||
      PyArray_CheckExact(object) || is_list(object)) {
    return false;
  }
  if (PyArray_Check(object)) return PyArray_NDIM(as_array(object)) == 0 && has_masked_items(object);
  if (PyArray_IsScalar(object, Generic)) return false;
  return has_base_named(object, "NAType") || has_base_named(object, "NaTType");
}

// Only floats have a value that stands for a missing item.
nb::object masked_as_nan(PyObject* object) {
  if (!PyArray_Check(object) || !PyArray_ISFLOAT(as_array(object))) {
    fail(ErrorKind::kType,
         "only an array of floats may have masked items, which become NaN; make it one, or use "
         "`filled(value)`");
  }
  const nb::object nan = checked(PyFloat_FromDouble(std::numeric_limits<double>::quiet_NaN()));
  return call(imported("numpy.ma", "filled"), {object, nan.ptr()});
}

// Reads objects as arrays, and keeps alive all that they point to.
class LeafReader {
 public:
  struct Leaf {
    DType dtype;
    Form form;
    ShapeView shape;
    const char* data;
  };

  explicit LeafReader(size_t count) : kept_(count) {}

  std::optional<Leaf> read(PyObject* object) {
    if (is_text(object)) return scalar(text_dtype(object), Form::kScalar, text_of(object));
    if (PyBool_Check(object)) return scalar(DType::kBool, Form::kHostScalar, object == Py_True);
    if (PyFloat_CheckExact(object))
      return scalar(DType::kFloat64, Form::kHostScalar, PyFloat_AS_DOUBLE(object));
    if (PyLong_CheckExact(object)) {
      int overflow = 0;
      const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
      if (overflow == 0) return scalar(DType::kInt64, Form::kHostScalar, value);
    }
    if (is_buffer(object)) return read(keep(checked(PyBytes_FromObject(object))));
    // NumPy would take the buffers in a list for rows of numbers.
    if (PyDict_Check(object) || is_buffer(first_item(object))) return std::nullopt;
    if (has_masked_items(object)) return read(keep(masked_as_nan(object)));
    // Fixed-width strings would lose their trailing NULs.
    nb::object array = contiguous(object, is_text(first_item(object)) ? NPY_OBJECT : NPY_NOTYPE);
    // NumPy rounds integers to floats if some need int64 and others uint64.
    if (array && PyArray_TYPE(as_array(array)) == NPY_FLOAT64 && holds_only_integers(object))
      array = as_unsigned(object, array);
    if (!array) return std::nullopt;
    const char kind = PyArray_DESCR(as_array(array))->kind;
    if (kind == 'O') return read_strings(array, Form::kArray);
    if (kind == 'S' || kind == 'U' || kind == 'T')
      return read_strings(contiguous(object, NPY_OBJECT), Form::kTextArray);
    const std::optional<DType> dtype = dtype_of(PyArray_DESCR(as_array(array)));
    if (!dtype) return std::nullopt;
    const bool is_scalar = !PyArray_Check(object) && PyArray_NDIM(as_array(array)) == 0;
    return Leaf{*dtype, is_scalar ? Form::kScalar : Form::kArray, shape_of(as_array(keep(array))),
                PyArray_BYTES(as_array(array))};
  }

  void hand_over(Owners& owners) {
    arena_.hand_over(owners);
    owners.push_back(kept_.finish().values);
  }

 private:
  template <class T>
  Leaf scalar(DType dtype, Form form, T value) {
    char* data = arena_.allocate(std::max(sizeof(T), alignof(std::string_view)));
    store(data, value);
    return {dtype, form, {}, data};
  }

  PyObject* keep(const nb::object& object) {
    kept_.add_value(object);
    return object.ptr();
  }

  // Null for what NumPy makes no array of, such as a ragged list.
  static nb::object contiguous(PyObject* object, int type) {
    PyObject* array =
        PyArray_CheckFromAny(object, type == NPY_NOTYPE ? nullptr : PyArray_DescrFromType(type), 0,
                             0, NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_NOTSWAPPED, nullptr);
    if (array != nullptr || !PyErr_ExceptionMatches(PyExc_ValueError)) return checked(array);
    PyErr_Clear();
    return {};
  }

  // Null if one of the integers is negative, as their `rounded` values show.
  static nb::object as_unsigned(PyObject* integers, const nb::object& rounded) {
    const std::span values(static_cast<const double*>(PyArray_DATA(as_array(rounded))),
                           PyArray_SIZE(as_array(rounded)));
    if (std::ranges::any_of(values, [](double value) { return value < 0; })) return {};
    return contiguous(integers, NPY_UINT64);
  }

  std::optional<Leaf> read_strings(const nb::object& array, Form form) {
    if (!array) return std::nullopt;
    const Objects items(static_cast<PyObject**>(PyArray_DATA(as_array(array))),
                        PyArray_SIZE(as_array(array)));
    const DType dtype = items.empty() ? DType::kBytes : text_dtype(items[0]);
    auto* views = reinterpret_cast<std::string_view*>(
        arena_.allocate(items.size() * sizeof(std::string_view)));
    for (size_t i = 0; i < items.size(); ++i) {
      if (!is_text(items[i]) || text_dtype(items[i]) != dtype) return std::nullopt;
      views[i] = text_of(keep(nb::borrow(items[i])));
    }
    return Leaf{dtype, form, shape_of(as_array(keep(array))), reinterpret_cast<const char*>(views)};
  }

  Workspace workspace_;
  Arena arena_{workspace_};
  ObjectBuilder kept_;
};

// Whether all are dicts with the same string keys in the same order.
bool are_alike_dicts(Objects objects) {
  for (PyObject* object : objects) {
    if (!PyDict_Check(object) || PyDict_GET_SIZE(object) != PyDict_GET_SIZE(objects[0]))
      return false;
    // An OrderedDict keeps its order apart from the dict that is walked here.
    if (objects.size() > 1 && PyODict_CheckExact(object)) return false;
    Py_ssize_t place = 0;
    Py_ssize_t first_place = 0;
    PyObject* key = nullptr;
    PyObject* first_key = nullptr;
    while (PyDict_Next(object, &place, &key, nullptr) &&
           PyDict_Next(objects[0], &first_place, &first_key, nullptr)) {
      if (!PyUnicode_Check(key) || (key != first_key && PyUnicode_Compare(key, first_key) != 0))
        return false;
    }
  }
  return true;
}

ColumnPtr split_into_fields(Objects dicts) {
  const auto result = std::make_shared<DictColumn>(dicts.size());
  const nb::object keys =
      checked(PyODict_CheckExact(dicts[0]) ? PyMapping_Keys(dicts[0]) : PyDict_Keys(dicts[0]));
  for (PyObject* key : items_of(keys)) {
    ObjectBuilder values(dicts.size());
    for (PyObject* dict : dicts) values.add_value(checked(PyObject_GetItem(dict, key)));
    result->fields.push_back({std::string(text_of(key)), values.finish().values});
  }
  return result;
}

// The user's code may write to its arrays again before the next stage has read them.
ColumnPtr with_own_memory(const ColumnPtr& column, Workspace& workspace) {
  if (const auto* dict = column->as<DictColumn>()) {
    const auto result = std::make_shared<DictColumn>(*dict);
    for (DictColumn::Field& field : result->fields)
      field.values = with_own_memory(field.values, workspace);
    return result;
  }
  if (const auto* optional = column->as<OptionalColumn>(); optional && optional->values) {
    return with_presence(with_own_memory(optional->values, workspace), optional->present,
                         optional->typed);
  }
  const auto* array = column->as<ArrayColumn>();
  if (array == nullptr || !array->original || array->lendable || is_string(array->dtype))
    return column;
  const auto copy = std::const_pointer_cast<Column>(compact(column, workspace));
  static_cast<ArrayColumn&>(*copy).original = array->original;
  return copy;
}

// Reads all objects but the absent ones together.
ColumnPtr import_around_absent(const ColumnPtr& column, Objects objects) {
  std::vector<uint8_t> absent(objects.size());
  std::ranges::transform(objects, absent.begin(), is_absent);
  std::vector<RowRange> rows;
  for (size_t row = 0; row < objects.size(); ++row) {
    if (absent[row] == 0) rows.push_back({column, row, 1});
  }
  if (rows.empty()) return missing_rows(objects.size());
  const ColumnPtr values = import_values(gather(rows));
  const ColumnPtr none = missing_rows(1);
  rows.clear();
  size_t taken = 0;
  for (const uint8_t is_none : absent)
    rows.push_back(is_none != 0 ? RowRange{none, 0, 1} : RowRange{values, taken++, 1});
  return gather(rows);
}

ColumnPtr import_field(const DictColumn::Field& field) {
  try {
    return import_values(field.values);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kType) throw;
    fail(ErrorKind::kType, "field ", quote(field.key), ": ", error.what());
  }
}

class ImportStage final : public ElementStage {
 public:
  explicit ImportStage(std::set<std::string> keys)
      : ElementStage("to arrays", Venue::kHost), keys_(std::move(keys)) {}

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    return {with_own_memory(import_elements(input, keys_), workspace), {}};
  }

  bool takes_turns() const override { return true; }

 private:
  const std::set<std::string> keys_;
};

}  // namespace

ColumnPtr import_values(const ColumnPtr& column) {
  const auto one_by_one = [&] {
    return row_by_row(column, [](const ColumnPtr& row) { return import_values(row); });
  };
  if (column->kind == Column::Kind::kMixed) return one_by_one();
  const auto* foreign = column->as<ForeignColumn>();
  if (foreign == nullptr) return column;
  if (std::ranges::any_of(objects_of(*foreign), is_absent))
    return import_around_absent(column, objects_of(*foreign));
  LeafReader reader(column->rows);
  std::optional<LeafReader::Leaf> first;
  RowShapes shapes;
  std::vector<const char*> starts;
  for (PyObject* object : objects_of(*foreign)) {
    const std::optional<LeafReader::Leaf> leaf = reader.read(object);
    if (starts.empty()) first = leaf;
    if (!leaf || leaf->dtype != first->dtype || leaf->form != first->form ||
        leaf->shape.size() != first->shape.size()) {
      return column->rows == 1 ? column : one_by_one();
    }
    shapes.append(leaf->shape);
    starts.push_back(leaf->data);
  }
  const auto array = std::make_shared<ArrayColumn>(first->dtype, first->form, std::move(shapes));
  array->starts = std::move(starts);
  array->original = column;
  reader.hand_over(array->owners);
  return array;
}

ColumnPtr import_elements(const ColumnPtr& column, const std::set<std::string>& keys) {
  const auto import = [&](const ColumnPtr& rows) { return import_elements(rows, keys); };
  if (const auto* dict = column->as<DictColumn>()) {
    const auto result = std::make_shared<DictColumn>(*dict);
    for (DictColumn::Field& field : result->fields) {
      if (keys.contains(field.key)) field.values = import_field(field);
    }
    return result;
  }
  if (column->kind == Column::Kind::kMixed) return row_by_row(column, import);
  const auto* foreign = column->as<ForeignColumn>();
  if (foreign == nullptr) return column;
  const Objects objects = objects_of(*foreign);
  if (std::ranges::none_of(objects, [](PyObject* object) { return PyDict_Check(object); }))
    return import_values(column);
  if (are_alike_dicts(objects)) return import(split_into_fields(objects));
  return column->rows == 1 ? column : row_by_row(column, import);
}

ElementStagePtr make_importer(std::set<std::string> keys) {
  return std::make_shared<ImportStage>(std::move(keys));
}

}  // namespace headrace::python
