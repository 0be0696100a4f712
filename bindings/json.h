#pragma once

#include "bindings/python.h"
#include "headrace/base/json.h"

namespace headrace::python {

// Each part that is more than a plain scalar remembers the object that it came from.
Json to_json(nb::handle object);

// An object that the engine only carries.
Json opaque_json(nb::handle object);

// A part that remembers its object becomes a deep copy of it.
nb::object from_json(const Json& json);

nb::object deep_copy(nb::handle object);

}  // namespace headrace::python
