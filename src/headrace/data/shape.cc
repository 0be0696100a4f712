#include "headrace/data/shape.h"

#include <algorithm>
#include <utility>

#include "headrace/base/error.h"

namespace headrace {
namespace {

// Leaves room to multiply by an item's size, and to add two counts.
size_t checked_product(size_t left, size_t right) {
  size_t product = 0;
  if (__builtin_mul_overflow(left, right, &product) || product > SIZE_MAX / 64) {
    fail(ErrorKind::kOverflow, "the array is too large");
  }
  return product;
}

}  // namespace

size_t item_count(ShapeView shape) {
  size_t count = 1;
  for (const int64_t dimension : shape) count = checked_product(count, dimension);
  return count;
}

std::string describe_shape(ShapeView shape) {
  std::string text;
  for (const int64_t dimension : shape) text += concat(text.empty() ? "" : ", ", dimension);
  return concat("(", text, shape.size() == 1 ? ",)" : ")");
}

bool fit_shape(ShapeView pattern, size_t count, Shape& shape) {
  shape.assign(pattern.begin(), pattern.end());
  const auto free = std::find(shape.begin(), shape.end(), kFreeDimension);
  if (free == shape.end()) return item_count(shape) == count;
  *free = 1;
  const size_t rest = item_count(shape);
  *free = rest == 0 ? 0 : static_cast<int64_t>(count / rest);
  return *free * rest == count;
}

RowShapes::RowShapes(size_t rows, Shape shape)
    : rows_(rows),
      rank_(shape.size()),
      row_items_(item_count(shape)),
      total_items_(checked_product(rows, row_items_)),
      dimensions_(std::move(shape)) {}

void RowShapes::append(ShapeView shape, size_t rows) {
  if (rows_ == 0) {
    *this = RowShapes(rows, {shape.begin(), shape.end()});
    return;
  }
  if (uniform_ && !std::equal(shape.begin(), shape.end(), dimensions_.begin())) {
    uniform_ = false;
    dimensions_.resize(rows_ * rank_);
    for (size_t i = rank_; i < dimensions_.size(); ++i) dimensions_[i] = dimensions_[i - rank_];
  }
  if (!uniform_) {
    for (size_t i = 0; i < rows; ++i) {
      dimensions_.insert(dimensions_.end(), shape.begin(), shape.end());
    }
  }
  const size_t items = uniform_ ? row_items_ : item_count(shape);
  total_items_ = checked_product(total_items_ + checked_product(rows, items), 1);
  rows_ += rows;
}

RowShapes RowShapes::map(FunctionRef<void(ShapeView, Shape&)> reshape) const {
  RowShapes mapped;
  Shape shape;
  const size_t step = uniform_ ? rows_ : 1;
  for (size_t row = 0; row < rows_; row += step) {
    shape.clear();
    reshape((*this)[row], shape);
    mapped.append(shape, step);
  }
  return mapped;
}

}  // namespace headrace
