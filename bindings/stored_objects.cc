#include "bindings/stored_objects.h"

#include <algorithm>

#include "bindings/numpy.h"
#include "bindings/objects.h"
#include "headrace/base/bytes.h"
#include "headrace/formats/line_file.h"

namespace headrace::python {
namespace {

constexpr const char* kRareTypes = "headrace._snapshot.rare_types";
constexpr const char* kStoredObject = "a stored object";

// The first byte of each value within a stored object.
enum class Mark : uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInt,
  kFloat,
  kBytes,
  kStr,
  kTuple,
  kList,
  kDict,
  kArray,
  kScalar,
  kRare,
};

std::optional<int64_t> as_small_int(PyObject* object) {
  if (!PyLong_CheckExact(object)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

// Nothing unless it is exactly `bytes`, or exactly a `str` without surrogates.
std::optional<DType> string_dtype(PyObject* object) {
  if (PyBytes_CheckExact(object)) return DType::kBytes;
  if (!PyUnicode_CheckExact(object)) return std::nullopt;
  if (PyUnicode_AsUTF8AndSize(object, nullptr) != nullptr) return DType::kStr;
  PyErr_Clear();
  return std::nullopt;
}

// A plain array or a NumPy scalar, of a type that the engine has.
struct Numbers {
  static std::optional<Numbers> of(PyObject* object) {
    const bool is_array = PyArray_CheckExact(object);
    if (!is_array && !PyArray_IsScalar(object, Generic)) return std::nullopt;
    nb::object array = checked(is_array ? PyArray_FROM_OF(object, NPY_ARRAY_C_CONTIGUOUS)
                                        : PyArray_FromScalar(object, nullptr));
    PyArray_Descr* descriptor = PyArray_DESCR(as_array(array));
    const std::optional<DType> dtype = dtype_of(descriptor);
    if (!dtype || (!is_array && Py_TYPE(object) != descriptor->typeobj)) return std::nullopt;
    return Numbers{*dtype, is_array, std::move(array)};
  }

  ShapeView shape() const { return shape_of(as_array(array)); }

  std::string_view bytes() const {
    return {PyArray_BYTES(as_array(array)), static_cast<size_t>(PyArray_NBYTES(as_array(array)))};
  }

  DType dtype;
  bool is_array;
  nb::object array;
};

// Writes any plain data, a value at a time.
class ObjectPacker {
 public:
  std::string_view pack(PyObject* object, size_t depth) {
    out_.clear();
    add(object, depth);
    return out_;
  }

 private:
  void add(PyObject* object, size_t depth) {
    if (depth > stored::kDeepest) {
      fail(ErrorKind::kValue, "a stored element is limited to ", stored::kDeepest,
           " levels of nesting");
    }
    if (object == Py_None) return mark(Mark::kNone);
    if (PyBool_Check(object)) return mark(object == Py_True ? Mark::kTrue : Mark::kFalse);
    if (const std::optional<int64_t> value = as_small_int(object)) {
      mark(Mark::kInt, static_cast<uint64_t>(*value) << 1 ^ static_cast<uint64_t>(*value >> 63));
    } else if (PyFloat_CheckExact(object)) {
      mark(Mark::kFloat);
      append_fixed(out_, PyFloat_AS_DOUBLE(object));
    } else if (const std::optional<DType> dtype = string_dtype(object)) {
      mark(dtype == DType::kBytes ? Mark::kBytes : Mark::kStr, text_of(object).size());
      out_ += text_of(object);
    } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
      add_items(PyList_Check(object) ? Mark::kList : Mark::kTuple, object, depth);
    } else if (PyDict_CheckExact(object)) {
      const nb::object pairs = checked(PyDict_Items(object));
      mark(Mark::kDict, items_of(pairs).size());
      for (PyObject* pair : items_of(pairs)) {
        for (PyObject* half : items_of(pair)) add(half, depth + 1);
      }
    } else if (const std::optional<Numbers> numbers = Numbers::of(object)) {
      mark(numbers->is_array ? Mark::kArray : Mark::kScalar, static_cast<uint8_t>(numbers->dtype));
      append_varint(out_, numbers->shape().size());
      for (const int64_t dimension : numbers->shape()) append_varint(out_, dimension);
      out_ += numbers->bytes();
    } else {
      add_items(Mark::kRare, call(imported(kRareTypes, "take_apart"), {object}).ptr(), depth);
    }
  }

  void add_items(Mark kind, PyObject* sequence, size_t depth) {
    // Another thread may change a list while a rare type is taken apart.
    const nb::object items = checked(PySequence_Tuple(sequence));
    mark(kind, items_of(items).size());
    for (PyObject* item : items_of(items)) add(item, depth + 1);
  }

  void mark(Mark kind) { out_ += static_cast<char>(kind); }

  void mark(Mark kind, uint64_t number) {
    mark(kind);
    append_varint(out_, number);
  }

  std::string out_;
};

class ObjectUnpacker {
 public:
  explicit ObjectUnpacker(std::string_view bytes) : in_(bytes, kStoredObject) {}

  nb::object unpack() {
    nb::object object = next(0);
    if (!in_.done()) fail_data(kStoredObject, " goes on after its last value");
    return object;
  }

 private:
  nb::object next(size_t depth) {
    if (depth > stored::kDeepest) fail_data(kStoredObject, " is nested too deeply");
    const auto kind = static_cast<Mark>(in_.byte());
    switch (kind) {
      case Mark::kNone: return nb::none();
      case Mark::kFalse:
      case Mark::kTrue: return nb::bool_(kind == Mark::kTrue);
      case Mark::kInt: {
        const uint64_t folded = in_.varint();
        return integer(static_cast<int64_t>(folded >> 1 ^ -(folded & 1)));
      }
      case Mark::kFloat: return checked(PyFloat_FromDouble(in_.fixed<double>()));
      case Mark::kBytes: return make_bytes(in_.take(in_.varint()));
      case Mark::kStr: {
        const std::string_view text = in_.take(in_.varint());
        check_utf8(text);
        return make_string(DType::kStr, text);
      }
      case Mark::kTuple: return checked(PyList_AsTuple(next_items(depth).ptr()));
      case Mark::kList: return next_items(depth);
      case Mark::kDict: return next_dict(depth);
      case Mark::kArray: return next_array();
      case Mark::kScalar: return checked(PyArray_Return(as_array(next_array().release())));
      case Mark::kRare:
        return call(imported(kRareTypes, "put_together"), {next_items(depth).ptr()});
    }
    fail_data(kStoredObject, " is of the unknown type ", static_cast<int>(kind));
  }

  nb::object next_items(size_t depth) {
    nb::object list = checked(PyList_New(0));
    for (uint64_t left = in_.varint(); left > 0; --left)
      checked(PyList_Append(list.ptr(), next(depth + 1).ptr()));
    return list;
  }

  nb::object next_dict(size_t depth) {
    nb::object dict = checked(PyDict_New());
    for (uint64_t left = in_.varint(); left > 0; --left) {
      const nb::object key = next(depth + 1);
      if (PyObject_Hash(key.ptr()) == -1) {
        PyErr_Clear();
        fail_data(kStoredObject, " has a key that no dict can have");
      }
      checked(PyDict_SetItem(dict.ptr(), key.ptr(), next(depth + 1).ptr()));
    }
    return dict;
  }

  nb::object next_array() {
    const auto dtype = static_cast<DType>(in_.byte());
    const uint64_t rank = in_.varint();
    if (is_string(dtype) || rank > stored::kDeepest)
      fail_data(kStoredObject, " has an unknown type of array");
    Shape shape(rank);
    stored::take_shape(in_, item_size(dtype), shape);
    const std::string_view bytes = in_.take(item_count(shape) * item_size(dtype));
    nb::object array = new_array(dtype, shape);
    copy_bytes(PyArray_BYTES(as_array(array)), bytes);
    return array;
  }

  ByteReader in_;
};

// Writes what the engine has columns for as such, so that it is read back without Python.
class ObjectSpeller {
 public:
  void spell(stored::Writer& writer, PyObject* object, size_t depth) {
    if (object == Py_None && depth == 0) return;  // A hole has no layout.
    if (const std::optional<DType> dtype = string_dtype(object)) {
      scalar(writer, *dtype, Form::kScalar, text_of(keep(object)));
    } else if (const std::optional<int64_t> value = as_small_int(object)) {
      scalar(writer, DType::kInt64, Form::kHostScalar, *value);
    } else if (PyFloat_CheckExact(object)) {
      scalar(writer, DType::kFloat64, Form::kHostScalar, PyFloat_AS_DOUBLE(object));
    } else if (PyBool_Check(object)) {
      scalar(writer, DType::kBool, Form::kHostScalar, object == Py_True);
    } else if (const std::optional<Numbers> numbers = Numbers::of(object)) {
      keep(numbers->array.ptr());
      writer.array(numbers->dtype, numbers->is_array ? Form::kArray : Form::kScalar,
                   numbers->shape(), numbers->bytes().data());
    } else if (!spell_dict(writer, object, depth) && !spell_strings(writer, object)) {
      writer.object(packer_.pack(object, depth));
    }
  }

 private:
  template <class T>
  static void scalar(stored::Writer& writer, DType dtype, Form form, const T& value) {
    writer.array(dtype, form, {}, reinterpret_cast<const char*>(&value));
  }

  PyObject* keep(PyObject* object) { return kept_.emplace_back(nb::borrow(object)).ptr(); }

  bool spell_dict(stored::Writer& writer, PyObject* object, size_t depth) {
    if (!PyDict_CheckExact(object)) return false;
    const nb::object dict = checked(PyDict_Copy(object));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(dict.ptr(), &place, &key, nullptr);) {
      if (string_dtype(key) != DType::kStr) return false;
    }
    writer.dict(PyDict_GET_SIZE(dict.ptr()), depth);
    for (Py_ssize_t place = 0; PyDict_Next(dict.ptr(), &place, &key, &value);) {
      writer.key(text_of(key));
      spell(writer, value, depth + 1);
    }
    return true;
  }

  bool spell_strings(stored::Writer& writer, PyObject* object) {
    if (!PyArray_CheckExact(object) || PyArray_TYPE(as_array(object)) != NPY_OBJECT) return false;
    PyArrayObject* array =
        as_array(keep(checked(PyArray_NewCopy(as_array(object), NPY_CORDER)).ptr()));
    const Objects items(static_cast<PyObject**>(PyArray_DATA(array)), PyArray_SIZE(array));
    const std::optional<DType> dtype = items.empty() ? DType::kBytes : string_dtype(items[0]);
    std::vector<std::string_view> strings;
    for (PyObject* item : items) {
      if (!dtype || string_dtype(item) != dtype) return false;
      strings.push_back(text_of(item));
    }
    writer.array(*dtype, Form::kArray, shape_of(array),
                 reinterpret_cast<const char*>(strings.data()));
    return true;
  }

  ObjectPacker packer_;
  std::vector<nb::object> kept_;  // What the writer has borrowed.
};

}  // namespace

ColumnPtr encode_with_objects(const Column& column, Workspace& workspace) {
  ObjectSpeller speller;
  const auto spell = [&](stored::Writer& writer, void* object, size_t depth) {
    speller.spell(writer, static_cast<PyObject*>(object), depth);
  };
  const stored::Writer::Host host(spell);
  return stored::encode(column, workspace, &host);
}

Block decode_with_objects(std::span<const std::string_view> elements, const Owner& owner,
                          Workspace& workspace) {
  const auto unpack = [](std::span<const std::string_view> packed) {
    ObjectBuilder objects(packed.size());
    for (const std::string_view bytes : packed) objects.add_value(ObjectUnpacker(bytes).unpack());
    return objects.finish().values;
  };
  const stored::ObjectReader reader(unpack);
  return stored::decode(elements, owner, workspace, &reader);
}

}  // namespace headrace::python
