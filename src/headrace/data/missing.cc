#include "headrace/data/missing.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "headrace/data/convert.h"
#include "headrace/data/gather.h"
#include "headrace/data/stack.h"

namespace headrace {
namespace {

ColumnPtr scalar_placeholders(DType dtype, size_t rows) {
  static constexpr std::string_view kZeros;
  const auto values = std::make_shared<ArrayColumn>(dtype, Form::kScalar, RowShapes(rows, {}));
  values->starts.assign(rows, reinterpret_cast<const char*>(&kZeros));
  return values;
}

// The type that holds all the values of a mixed column. Nothing if all are missing.
std::optional<DType> common_dtype(const MixedColumn& mixed) {
  const ArrayColumn* first = nullptr;
  std::optional<DType> common;
  for (const RowRange& entry : mixed.entries) {
    if (entry.column->kind == Column::Kind::kOptional) continue;
    const ArrayColumn& array = expect_array(*entry.column);
    if (first == nullptr) {
      first = &array;
      common = array.dtype;
    }
    const bool has_strings = is_string(array.dtype) || is_string(first->dtype);
    if (array.shapes.rank() != first->shapes.rank() || (has_strings && array.dtype != common)) {
      fail(ErrorKind::kType, "expected values of one kind, not ", describe(*first), " and ",
           describe(array));
    }
    if (array.dtype != common) common = promote(common.value_or(array.dtype), array.dtype);
  }
  return common;
}

MaybeValues read_mixed(const ColumnPtr& column, Workspace& workspace) {
  const MixedColumn& mixed = *column->as<MixedColumn>();
  std::vector<uint8_t> present(mixed.rows);
  const std::optional<DType> dtype = common_dtype(mixed);
  if (!dtype) return {nullptr, std::move(present)};
  for (size_t row = 0; row < mixed.rows; ++row) present[row] = is_missing(mixed, row) ? 0 : 1;
  const RowRange& placeholder = mixed.entries[std::ranges::find(present, 1) - present.begin()];
  const auto source = [&](size_t row) {
    const RowRange& entry = present[row] != 0 ? mixed.entries[row] : placeholder;
    return std::pair(entry.column->as<ArrayColumn>(), entry.begin);
  };
  RowShapes shapes;
  for (size_t row = 0; row < mixed.rows; ++row)
    shapes.append(source(row).first->shapes[source(row).second]);
  const Form form = shapes.rank() == 0 ? Form::kScalar : Form::kArray;
  ArrayBuilder values(*dtype, form, std::move(shapes), workspace);
  for (size_t row = 0; row < mixed.rows; ++row) {
    const auto [array, index] = source(row);
    if (array->dtype != dtype) {
      converter(array->dtype, *dtype)(array->row(index), values.row(row),
                                      array->shapes.items(index));
    } else if (const size_t bytes = array->row_bytes(index)) {
      std::memcpy(values.row(row), array->row(index), bytes);
    }
  }
  if (is_string(*dtype)) values.column().owners.push_back(column);
  if (std::ranges::count(present, 0) == 0) present.clear();
  return {values.finish(), std::move(present)};
}

}  // namespace

void fail_missing() { fail(ErrorKind::kType, "the value is missing (None); ", kMissingAdvice); }

ColumnPtr with_presence(ColumnPtr values, std::vector<uint8_t> present, bool typed) {
  if (present.empty() || std::memchr(present.data(), 0, present.size()) == nullptr) return values;
  const auto optional = std::make_shared<OptionalColumn>(present.size());
  if (typed || std::memchr(present.data(), 1, present.size()) != nullptr)
    optional->values = std::move(values);
  optional->present = std::move(present);
  optional->typed = typed;
  return optional;
}

ColumnPtr missing_rows(size_t rows) {
  return with_presence(nullptr, std::vector<uint8_t>(rows), false);
}

bool is_missing(const Column& column, size_t row) {
  return unmixed(column, row).first->kind == Column::Kind::kOptional;
}

std::optional<size_t> member_at_fault(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const MissingInBatch& missing) {
    return missing.member();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

MaybeValues read_values(const ColumnPtr& column, Workspace& workspace) {
  if (column->kind == Column::Kind::kMixed) return read_mixed(column, workspace);
  if (const auto* optional = column->as<OptionalColumn>())
    return {optional->values, optional->present};
  expect_array(*column);
  return {column, {}};
}

ColumnPtr map_layouts(const ColumnPtr& column, FunctionRef<ColumnPtr(const ColumnPtr&)> transform) {
  const auto* mixed = column->as<MixedColumn>();
  if (mixed == nullptr) return transform(column);
  constexpr size_t kMostSearched = 16;  // Rows may have as many layouts as there are rows.
  std::vector<std::vector<RowRange>> groups;
  std::vector<std::pair<size_t, size_t>> places;
  places.reserve(mixed->rows);
  for (const RowRange& entry : mixed->entries) {
    size_t group = groups.size() - std::min(groups.size(), kMostSearched);
    while (group < groups.size() && !same_layout(*groups[group][0].column, *entry.column)) ++group;
    if (group == groups.size()) groups.emplace_back();
    places.emplace_back(group, groups[group].size());
    groups[group].push_back(entry);
  }
  std::vector<ColumnPtr> results;
  results.reserve(groups.size());
  for (const auto& group : groups) results.push_back(transform(gather(group)));
  std::vector<RowRange> rows;
  rows.reserve(places.size());
  for (const auto& [group, row] : places) rows.push_back({results[group], row, 1});
  return gather(rows);
}

ColumnPtr map_values(const ColumnPtr& column, ValueTransform transform, std::optional<DType> made) {
  return map_layouts(column, [&](const ColumnPtr& alike) {
    const auto* optional = alike->as<OptionalColumn>();
    if (optional == nullptr) {
      expect_array(*alike);
      return transform(alike, nullptr);
    }
    if (!optional->values)
      return made ? with_presence(scalar_placeholders(*made, alike->rows), optional->present)
                  : alike;
    return with_presence(transform(optional->values, optional->present.data()), optional->present,
                         optional->typed || made);
  });
}

}  // namespace headrace
