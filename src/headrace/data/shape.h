#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "headrace/base/function_ref.h"

namespace headrace {

using Shape = std::vector<int64_t>;
using ShapeView = std::span<const int64_t>;

// Stands in a shape for the one dimension that follows from the number of items.
constexpr int64_t kFreeDimension = -1;

// Throws if the product does not fit in memory's range.
size_t item_count(ShapeView shape);

// As Python prints a tuple.
std::string describe_shape(ShapeView shape);

// Writes `pattern` to `shape` with its free dimension, if any, set so that it holds `count` items.
// False if no such shape exists.
bool fit_shape(ShapeView pattern, size_t count, Shape& shape);

// The shapes of a column's rows, all of one rank. Stored once while they are all equal.
class RowShapes {
 public:
  RowShapes() = default;
  RowShapes(size_t rows, Shape shape);

  void append(ShapeView shape, size_t rows = 1);

  size_t rows() const { return rows_; }
  size_t rank() const { return rank_; }
  bool uniform() const { return uniform_; }
  size_t total_items() const { return total_items_; }

  ShapeView operator[](size_t row) const {
    return {dimensions_.data() + (uniform_ ? 0 : row * rank_), rank_};
  }

  size_t items(size_t row) const { return uniform_ ? row_items_ : item_count((*this)[row]); }

  // The shapes that `reshape(old, new)` writes for these.
  RowShapes map(FunctionRef<void(ShapeView, Shape&)> reshape) const;

 private:
  size_t rows_ = 0;
  size_t rank_ = 0;
  bool uniform_ = true;
  size_t row_items_ = 0;
  size_t total_items_ = 0;
  Shape dimensions_;
};

}  // namespace headrace
