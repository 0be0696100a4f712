#pragma once

#include "headrace/base/function_ref.h"

namespace headrace::python {

// Runs `work` with the GIL, which the caller need not hold, and rethrows what it throws. The
// engine's threads never touch Python, so each of them sleeps while a thread that may works in its
// place. This is for calls into libraries that release the GIL for nearly all of their time.
void with_gil(FunctionRef<void()> work);

}  // namespace headrace::python
