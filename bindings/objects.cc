#include "bindings/objects.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "bindings/collate.h"
#include "bindings/numpy.h"
#include "headrace/base/bytes.h"
#include "headrace/data/json_column.h"

namespace headrace::python {
namespace {

struct OwningColumn final : ForeignColumn {
  OwningColumn() : ForeignColumn(0) {}
  ~OwningColumn() { discard(std::move(objects)); }
};

constexpr size_t kObjectOverhead = 32;

// Zero if it is neither an array of some framework's nor an image of Pillow's.
size_t reported_bytes(PyObject* object) {
  static PyObject* const of_arrays = PyUnicode_InternFromString("nbytes");
  static PyObject* const of_images = PyUnicode_InternFromString("getbands");
  PyTypeObject* type = Py_TYPE(object);
  if (_PyType_Lookup(type, of_arrays) == nullptr && _PyType_Lookup(type, of_images) == nullptr)
    return 0;
  return as_integer(call(imported("headrace._runtime", "reported_bytes"), {object}));
}

// Some of the objects that another holds, and how many it holds in all.
struct Sample {
  static constexpr size_t kMost = 32;

  void add(PyObject* item) {
    if (size < kMost) items[size++] = nb::borrow(item);
    ++total;
  }

  std::array<nb::object, kMost> items;
  size_t size = 0;
  size_t total = 0;
};

Sample sample_of(PyObject* object) {
  Sample sample;
  if (PyDict_Check(object)) {
    PyObject* item = nullptr;
    for (Py_ssize_t place = 0;
         sample.size < Sample::kMost && PyDict_Next(object, &place, nullptr, &item);)
      sample.add(item);
    sample.total = PyDict_GET_SIZE(object);
  } else if (PyList_Check(object) || PyTuple_Check(object)) {
    const Objects items = items_of(object);
    for (PyObject* item : items.first(std::min(items.size(), Sample::kMost))) sample.add(item);
    sample.total = items.size();
  } else if (PyType_IS_GC(Py_TYPE(object)) && !PyCallable_Check(object) &&
             !PyModule_Check(object)) {
    const auto visit = [](PyObject* item, void* found) {
      static_cast<Sample*>(found)->add(item);
      return static_cast<Sample*>(found)->size == Sample::kMost ? 1 : 0;
    };
    Py_TYPE(object)->tp_traverse(object, visit, &sample);
  }
  return sample;
}

// Looks at about `effort` objects at most, and takes them as typical of the rest.
size_t estimate(PyObject* object, size_t effort) {
  if (PyArray_Check(object)) {
    // A view pins the whole array, which matters if nothing else holds that.
    PyObject* base = PyArray_BASE(as_array(object));
    const bool pins = base != nullptr && Py_REFCNT(base) == 1 && PyArray_Check(base);
    return kObjectOverhead + PyArray_NBYTES(as_array(pins ? base : object));
  }
  if (PyBytes_Check(object)) return kObjectOverhead + PyBytes_GET_SIZE(object);
  if (PyUnicode_Check(object)) return kObjectOverhead + PyUnicode_GET_LENGTH(object);
  if (PyLong_Check(object) || PyFloat_Check(object) || PyArray_IsScalar(object, Generic))
    return kObjectOverhead;
  if (PyByteArray_Check(object)) return kObjectOverhead + PyByteArray_GET_SIZE(object);
  if (effort == 0) return kObjectOverhead;
  if (const size_t reported = reported_bytes(object)) return kObjectOverhead + reported;
  const Sample sample = sample_of(object);
  size_t bytes = 0;
  for (size_t i = 0; i < sample.size; ++i)
    bytes += estimate(sample.items[i].ptr(), effort / (sample.size + 1));
  return kObjectOverhead + (sample.size == 0 ? 0 : bytes / sample.size * sample.total);
}

// A pipeline has few keys, and a string that is made once is also hashed once.
nb::object key_object(const std::string& key) {
  constexpr size_t kMostKeys = 4096;
  static auto& known = *new std::unordered_map<std::string, PyObject*>;
  if (const auto found = known.find(key); found != known.end()) return nb::borrow(found->second);
  nb::object made = checked(PyUnicode_DecodeUTF8(key.data(), std::ssize(key), "surrogateescape"));
  if (known.size() < kMostKeys) known.emplace(key, made.inc_ref().ptr());
  return made;
}

// A small row is copied, or it would pin the memory of its whole block.
bool is_worth_lending(const ArrayColumn& array, size_t row) {
  constexpr size_t kSmallestShared = 4096;
  constexpr size_t kMostSharers = 8;
  if (!array.lendable || reinterpret_cast<uintptr_t>(array.row(row)) % Buffer::kAlignment != 0)
    return false;
  const size_t bytes = array.row_bytes(row);
  return bytes == array.lendable->size() ||
         (bytes >= kSmallestShared && bytes * kMostSharers >= array.lendable->size());
}

nb::object export_scalar(const ArrayColumn& array, size_t row) {
  const char* item = array.row(row);
  if (array.form == Form::kHostScalar) {
    if (array.dtype == DType::kInt64) return integer(load<int64_t>(item));
    if (array.dtype == DType::kFloat64) return checked(PyFloat_FromDouble(load<double>(item)));
    if (array.dtype == DType::kBool) return nb::bool_(*item != 0);
  }
  uint64_t aligned = 0;
  std::memcpy(&aligned, item, item_size(array.dtype));
  if (array.dtype != DType::kBFloat16)
    return checked(PyArray_Scalar(&aligned, descriptor_of(array.dtype), nullptr));
  nb::object holder = new_array(array.dtype, {});
  std::memcpy(PyArray_DATA(as_array(holder)), item, item_size(array.dtype));
  return checked(PyArray_Return(as_array(holder.release())));
}

nb::object export_array(const ArrayColumn& array, size_t row) {
  if (array.original) return export_row(*array.original, row);
  const ShapeView shape = array.shapes[row];
  const bool is_scalar = array.form == Form::kScalar || array.form == Form::kHostScalar;
  if (is_string(array.dtype)) {
    if (is_scalar) return make_string(array.dtype, array.strings(row)[0]);
    return string_array(array.dtype, shape, array.strings(row), array.form == Form::kTextArray);
  }
  if (is_scalar) return export_scalar(array, row);
  if (is_worth_lending(array, row))
    return lend_array(array.dtype, shape, array.row(row), array.lendable);
  nb::object copy = new_array(array.dtype, shape);
  copy_bytes(PyArray_BYTES(as_array(copy)), {array.row(row), array.row_bytes(row)});
  return copy;
}

nb::object export_json(std::span<const std::string_view> texts, ShapeView batches) {
  if (batches.empty()) {
    if (texts[0] == "null") return nb::none();
    static PyObject* loads = nullptr;  // An initialiser's lock would be held across an import.
    if (loads == nullptr) loads = imported("json", "loads").release().ptr();
    return call(loads, {make_string(DType::kStr, texts[0]).ptr()});
  }
  const size_t each = item_count(batches.subspan(1));
  nb::list members;
  for (size_t first = 0; first < texts.size(); first += each)
    members.append(export_json(texts.subspan(first, each), batches.subspan(1)));
  Workspace workspace;
  return stack_objects(items_of(members), workspace);
}

}  // namespace

size_t estimate_bytes(nb::handle object) { return estimate(object.ptr(), 1024); }

ObjectBuilder::ObjectBuilder(size_t expected) : column_(std::make_shared<OwningColumn>()) {
  column_->objects.reserve(expected);
}

void ObjectBuilder::add_value(nb::object object) {
  column_->estimated_bytes += estimate_bytes(object);
  column_->objects.push_back(object.ptr());
  object.release();
  ++column_->rows;
}

Block ObjectBuilder::finish() {
  return {column_->rows > 0 ? std::move(column_) : nullptr, std::move(gaps_)};
}

nb::object export_row(const Column& column, size_t row) {
  if (const auto* foreign = column.as<ForeignColumn>())
    return nb::borrow(objects_of(*foreign)[row]);
  if (const auto* array = column.as<ArrayColumn>()) return export_array(*array, row);
  if (const auto* mixed = column.as<MixedColumn>()) {
    return export_row(*mixed->entries[row].column, mixed->entries[row].begin);
  }
  if (const auto* optional = column.as<OptionalColumn>())
    return optional->present[row] != 0 ? export_row(*optional->values, row) : nb::none();
  if (const auto* json = column.as<JsonColumn>()) {
    const ArrayColumn& texts = expect_array(*json->texts);
    return export_json(texts.strings(row), texts.shapes[row]);
  }
  nb::object dict = checked(PyDict_New());
  for (const DictColumn::Field& field : column.as<DictColumn>()->fields) {
    checked(PyDict_SetItem(dict.ptr(), key_object(field.key).ptr(),
                           export_row(*field.values, row).ptr()));
  }
  return dict;
}

nb::object export_slot(const Block& block, size_t slot) {
  if (block.gaps.empty()) return export_row(*block.values, slot);
  return block.gap_at(slot) != nullptr ? nb::none() : export_row(*block.values, block.row_of(slot));
}

nb::object export_slots(const Block& block, size_t begin, size_t count) {
  nb::object list = checked(PyList_New(0));
  for (size_t slot = begin; slot < begin + count; ++slot) {
    checked(PyList_Append(list.ptr(), export_slot(block, slot).ptr()));
  }
  return list;
}

}  // namespace headrace::python
