#pragma once

#include <exception>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/data/column.h"

// Making and reading columns whose values may be missing.
namespace headrace {

constexpr std::string_view kMissingAdvice = "give it a value with FillMissing or Impute";

[[noreturn]] void fail_missing();

// An OptionalColumn, or just the ArrayColumn `values` if all are present.
ColumnPtr with_presence(ColumnPtr values, std::vector<uint8_t> present, bool typed = true);

// Missing values of no type, like JSON's null.
ColumnPtr missing_rows(size_t rows);

// The column that really holds a row of a mixed or optional one, and its place there.
inline std::pair<const Column*, size_t> unmixed(const Column& column, size_t row) {
  if (const auto* mixed = column.as<MixedColumn>())
    return {mixed->entries[row].column.get(), mixed->entries[row].begin};
  const auto* optional = column.as<OptionalColumn>();
  const bool is_within = optional != nullptr && optional->present[row] != 0;
  return {is_within ? optional->values.get() : &column, row};
}

bool is_missing(const Column& column, size_t row);

// If the error is a MissingInBatch, which of the batch's elements it is about.
std::optional<size_t> member_at_fault(const std::exception_ptr& error);

struct MaybeValues {
  bool has(size_t row) const { return present.empty() || present[row] != 0; }

  ColumnPtr values;              // An ArrayColumn. Null if no row is present or typed.
  std::vector<uint8_t> present;  // Empty if all are.
};

// Reads a plain, optional or mixed column. Numbers of several types are promoted as by NumPy; any
// other mixture is a TypeError.
MaybeValues read_values(const ColumnPtr& column, Workspace& workspace);

// Calls `transform` with the rows of each layout in a mixed column, and puts the rows that it
// returns back in order. It gets a column of any other kind whole.
ColumnPtr map_layouts(const ColumnPtr& column, FunctionRef<ColumnPtr(const ColumnPtr&)> transform);

// Makes an ArrayColumn from one. `present` is null if every row is; if not, the placeholders must
// cause no error.
using ValueTransform = FunctionRef<ColumnPtr(const ColumnPtr& values, const uint8_t* present)>;

// Transforms the values of a plain, optional or mixed column; what is missing stays so. If the
// result is of the type `made` whatever the input, untyped rows become missing scalars of it.
ColumnPtr map_values(const ColumnPtr& column, ValueTransform transform,
                     std::optional<DType> made = std::nullopt);

}  // namespace headrace
