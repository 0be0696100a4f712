#include "bindings/handles.h"

namespace headrace::python {

void bind_packing(nb::module_& /*module*/) {}

}  // namespace headrace::python
