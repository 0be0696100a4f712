#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings/python.h"
#include "headrace/io/file.h"

namespace headrace::python {

// What Python holds of an object of the engine's. nanobind's own shared pointers take the GIL as
// they die, which the pool's threads must never do.
template <class Pointer>
struct Handle {
  Pointer pointer;
};

template <class Pointer>
Handle<Pointer> handle_of(Pointer pointer) {
  return {std::move(pointer)};
}

template <class Pointer>
std::vector<Pointer> pointers_of(const std::vector<Handle<Pointer>>& handles) {
  std::vector<Pointer> pointers;
  pointers.reserve(handles.size());
  for (const Handle<Pointer>& handle : handles) pointers.push_back(handle.pointer);
  return pointers;
}

inline FilePath path_of(const nb::bytes& name, const nb::bytes& location) {
  return {std::string(text_of(name)), std::string(text_of(location))};
}

// Drops what a call has discarded, once all its locals are gone.
struct DropsDiscarded {
  ~DropsDiscarded() { drop_discarded(); }
};

// One of these at file scope has the module call `bind` as it loads, in no particular order.
struct Area {
  explicit Area(void (*bind)(nb::module_&));
};

}  // namespace headrace::python
