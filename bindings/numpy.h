#pragma once

#include "bindings/python.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL headrace_numpy_api
#ifndef HEADRACE_DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <optional>
#include <span>

#include "headrace/base/buffer.h"
#include "headrace/data/dtype.h"
#include "headrace/data/shape.h"

namespace headrace::python {

void load_numpy();

inline PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

inline ShapeView shape_of(PyArrayObject* array) {
  return {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))};
}

// Borrowed. `dtype` must be numeric.
PyArray_Descr* descriptor_of(DType dtype);

// Nothing if the engine has no such numeric type, or the bytes are swapped.
std::optional<DType> dtype_of(PyArray_Descr* descriptor);

// A writable array on `data`, which lies in `buffer`.
nb::object lend_array(DType dtype, ShapeView shape, const char* data, BufferPtr buffer);

// An uninitialised array. Unless it is tiny, it is pooled and aligned as the frameworks like.
nb::object new_array(DType dtype, ShapeView shape);

nb::object make_string(DType dtype, std::string_view item);

// An array of objects. With `fixed_width` it is of `S` or `U` instead, unless that would cut the
// NUL from the end of an item.
nb::object string_array(DType dtype, ShapeView shape, std::span<const std::string_view> items,
                        bool fixed_width);

}  // namespace headrace::python
