#pragma once

#include <optional>

#include "bindings/step.h"
#include "headrace/plan/stage.h"

// The user's code in a random-access plan.
namespace headrace::python {

// Calls `get_one(index)`, or `get_many(indices)` if that is not None. With a length, the indices
// wrap around.
SourcePtr make_python_source(std::string name, Venue venue, std::optional<Position> length,
                             nb::handle get_one, nb::handle get_many);

// Takes each element through all the steps before the next.
ElementStagePtr make_python_run(Steps steps);

// `select(position)` gives a parent's number and a position in it.
IndexStagePtr make_python_select(std::string name, size_t parents, nb::handle select);

}  // namespace headrace::python
