#define HEADRACE_DEFINES_NUMPY_API
#include "bindings/numpy.h"

#include <algorithm>
#include <array>

#include "headrace/base/bytes.h"

namespace headrace::python {
namespace {

constexpr size_t kSmallestAligned = 1024;

// Steals `descriptor`.
nb::object array_of(PyArray_Descr* descriptor, ShapeView shape, const char* data = nullptr) {
  if (descriptor == nullptr) throw_pending();
  return checked(PyArray_NewFromDescr(&PyArray_Type, descriptor, static_cast<int>(shape.size()),
                                      shape.data(), nullptr, const_cast<char*>(data),
                                      data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

PyArray_Descr* new_descriptor(DType dtype) {
  PyArray_Descr* descriptor = descriptor_of(dtype);
  Py_INCREF(descriptor);
  return descriptor;
}

nb::object fixed_width_bytes(ShapeView shape, std::span<const std::string_view> items) {
  size_t width = 1;
  for (const std::string_view item : items) width = std::max(width, item.size());
  PyArray_Descr* descriptor = PyArray_DescrNewFromType(NPY_STRING);
  if (descriptor != nullptr) PyDataType_SET_ELSIZE(descriptor, static_cast<npy_intp>(width));
  nb::object array = array_of(descriptor, shape);
  char* target = PyArray_BYTES(as_array(array));
  for (const std::string_view item : items) {
    target = std::fill_n(copy_bytes(target, item), width - item.size(), 0);
  }
  return array;
}

}  // namespace

void load_numpy() { checked(PyArray_ImportNumPyAPI()); }

PyArray_Descr* descriptor_of(DType dtype) {
  static std::array<PyArray_Descr*, kDTypeCount> known{};
  PyArray_Descr*& descriptor = known[static_cast<size_t>(dtype)];
  if (descriptor == nullptr) {
    const nb::object type = dtype == DType::kBFloat16 ? imported("ml_dtypes", "bfloat16")
                                                      : make_message(dtype_name(dtype));
    if (PyArray_DescrConverter(type.ptr(), &descriptor) == NPY_FAIL) throw_pending();
  }
  return descriptor;
}

std::optional<DType> dtype_of(PyArray_Descr* descriptor) {
  if (!PyArray_ISNBO(descriptor->byteorder)) return std::nullopt;
  switch (descriptor->type_num) {
    case NPY_BOOL: return DType::kBool;
    case NPY_INT8: return DType::kInt8;
    case NPY_INT16: return DType::kInt16;
    case NPY_INT32: return DType::kInt32;
    case NPY_LONG:
    case NPY_LONGLONG: return DType::kInt64;
    case NPY_UINT8: return DType::kUInt8;
    case NPY_UINT16: return DType::kUInt16;
    case NPY_UINT32: return DType::kUInt32;
    case NPY_ULONG:
    case NPY_ULONGLONG: return DType::kUInt64;
    case NPY_HALF: return DType::kFloat16;
    case NPY_FLOAT: return DType::kFloat32;
    case NPY_DOUBLE: return DType::kFloat64;
    default: break;
  }
  if (descriptor->type_num >= NPY_USERDEF &&
      std::string_view(descriptor->typeobj->tp_name).ends_with("bfloat16")) {
    return DType::kBFloat16;
  }
  return std::nullopt;
}

nb::object lend_array(DType dtype, ShapeView shape, const char* data, BufferPtr buffer) {
  nb::object array = array_of(new_descriptor(dtype), shape, data);
  nb::capsule owner(new BufferPtr(std::move(buffer)),
                    [](void* held) noexcept { delete static_cast<BufferPtr*>(held); });
  checked(PyArray_SetBaseObject(as_array(array), owner.release().ptr()));
  return array;
}

nb::object new_array(DType dtype, ShapeView shape) {
  const size_t bytes = item_count(shape) * item_size(dtype);
  if (bytes < kSmallestAligned) return array_of(new_descriptor(dtype), shape);
  const auto buffer = std::make_shared<Buffer>(bytes);
  return lend_array(dtype, shape, buffer->data(), buffer);
}

nb::object make_string(DType dtype, std::string_view item) {
  if (dtype == DType::kBytes) return make_bytes(item);
  return checked(PyUnicode_DecodeUTF8(item.data(), std::ssize(item), nullptr));
}

nb::object string_array(DType dtype, ShapeView shape, std::span<const std::string_view> items,
                        bool fixed_width) {
  fixed_width = fixed_width && std::ranges::none_of(items, [](std::string_view item) {
                  return item.ends_with('\0');
                });
  if (fixed_width && dtype == DType::kBytes) return fixed_width_bytes(shape, items);
  nb::object array = array_of(PyArray_DescrFromType(NPY_OBJECT), shape);
  auto** slot = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string_view item : items) {
    Py_XDECREF(std::exchange(*slot++, make_string(dtype, item).release().ptr()));
  }
  if (!fixed_width) return array;
  return checked(PyArray_CastToType(as_array(array), PyArray_DescrNewFromType(NPY_UNICODE), 0));
}

}  // namespace headrace::python
