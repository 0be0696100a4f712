#include "bindings/handles.h"

namespace headrace::python {

void bind_workers(nb::module_& /*module*/) {}

}  // namespace headrace::python
