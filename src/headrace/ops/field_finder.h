#pragma once

#include <string_view>

#include "headrace/data/column.h"

namespace headrace::ops {

// Looks for each key from where the last one was. Keys tend to be listed in the table's order, and
// a search from the start would take time quadratic in its width.
class FieldFinder {
 public:
  // Throws as DictColumn::at() does.
  const ColumnPtr& at(const DictColumn& dict, std::string_view key) {
    for (size_t left = dict.fields.size(); left > 0; --left, ++place_) {
      if (place_ >= dict.fields.size()) place_ = 0;
      if (dict.fields[place_].key == key) return dict.fields[place_].values;
    }
    return dict.at(key);
  }

  // Of the field last found.
  size_t place() const { return place_; }

 private:
  size_t place_ = 0;
};

}  // namespace headrace::ops
