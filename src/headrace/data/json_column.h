#pragma once

#include <utility>

#include "headrace/data/column.h"

namespace headrace {

// JSON values that no array can hold, such as null, an object or a list of strings. They travel as
// valid JSON text, which the host parses if it ever gets them.
struct JsonColumn : Column {
  static constexpr Kind kKind = Kind::kJson;

  explicit JsonColumn(ColumnPtr json) : Column(kKind, json->rows), texts(std::move(json)) {}

  // An ArrayColumn of str. Each axis that it has is a batch, for the host to stack.
  ColumnPtr texts;
};

}  // namespace headrace
