#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "headrace/base/settings.h"
#include "headrace/data/column.h"

namespace headrace {

// Turns lines that each hold a JSON object into dicts. Strings, numbers, booleans and flat lists of
// numbers or booleans become arrays, and null is a missing value. Any other value is checked, and
// goes into a JsonColumn.
class JsonLineParser {
 public:
  using Keys = std::optional<std::vector<std::string>>;

  // With `columns`, which are distinct, a dict has just those keys, in that order, and the values
  // of others are only skipped. Reads the limit on nesting from the environment.
  explicit JsonLineParser(Keys columns = std::nullopt);

  // One that also skips the values of all keys but these, or nothing if it would skip no more.
  std::optional<JsonLineParser> narrowed(const std::set<std::string>& needed) const;

  // There must be at least one line. The `record` of a DataError is its line's index.
  ColumnPtr parse(std::span<const std::string_view> lines, Workspace& workspace) const;

 private:
  Keys columns_;
  bool demands_columns_;  // If not, a line may lack some, and keeps its own order.
  size_t deepest_;
};

}  // namespace headrace
