#pragma once

#include <set>
#include <string>

#include "bindings/python.h"
#include "headrace/plan/stage.h"

namespace headrace::python {

// Turns Python objects into arrays, without copying where it can. What is no array, number, string
// or list of them stays as it is, for the stage that needs it to refuse. None, pandas' NA and NaT,
// and a masked scalar are missing values. Masked floats become NaN, and other masked items throw.
ColumnPtr import_values(const ColumnPtr& column);

// The same for whole elements. Of a dict, only the fields under `keys` are turned.
ColumnPtr import_elements(const ColumnPtr& column, const std::set<std::string>& keys);

ElementStagePtr make_importer(std::set<std::string> keys);

}  // namespace headrace::python
