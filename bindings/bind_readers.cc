#include "bindings/handles.h"

namespace headrace::python {

void bind_readers(nb::module_& /*module*/) {}

}  // namespace headrace::python
