#pragma once

#include "bindings/python.h"
#include "headrace/data/block.h"

namespace headrace::python {

// Makes the engine's exceptions reach Python as the built-in types, or as headrace.DataError.
void register_errors();

// The exception being handled, as the failure of one element in `stage`.
FailurePtr python_failure(const std::string& stage);

// Writes the engine's notices to Python's log.
void log_notices();

// Raises the failure's own exception, with a note that names its stage, file and record. Only for a
// function that Python has called.
[[noreturn]] void raise_failure(const Failure& failure);

}  // namespace headrace::python
