#pragma once

#include "bindings/python.h"
#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace::python {

// Outputs may share parts, which a later stage must not find changed in place through another.
nb::object unshared(nb::handle output);

// `fan_out` positions for each of the parent's. Neighbours in a block share one call.
IndexStagePtr make_flat_map(std::string name, nb::handle function, Position fan_out);

// The parent must keep its history.
StreamPtr make_flat_map_stream(StreamPtr parent, std::string name, nb::handle function);

}  // namespace headrace::python
