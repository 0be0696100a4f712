#pragma once

#include "bindings/objects.h"
#include "headrace/plan/stage.h"

namespace headrace::python {

// Grain's default batch of some elements, of which there must be one at least.
nb::object stack_objects(Objects elements, Workspace& workspace);

// The default batching, for elements that may hold Python objects.
CollatorPtr make_python_stacker();

// Calls a user's `batch_fn` with the list of each batch's elements.
CollatorPtr make_function_collator(std::string name, nb::handle function);

}  // namespace headrace::python
