#include "headrace/data/stack.h"

#include <algorithm>

#include "headrace/base/bytes.h"
#include "headrace/data/convert.h"
#include "headrace/data/gather.h"
#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"

namespace headrace {
namespace {

[[noreturn]] void fail_structure(const Column& one, const Column& other) {
  fail(ErrorKind::kValue, "Expected all input elements to have the same structure but got ",
       describe(one), " and ", describe(other));
}

RowShapes batch_shapes(const ColumnPtr& column, BatchSizes sizes) {
  const RowShapes& rows = column->as<ArrayColumn>()->shapes;
  RowShapes batches;
  Shape shape;
  size_t first = 0;
  for (const size_t size : sizes) {
    for (size_t row = first + 1; !rows.uniform() && row < first + size; ++row) {
      if (!std::ranges::equal(rows[first], rows[row])) {
        fail_structure(*slice(column, first, 1), *slice(column, row, 1));
      }
    }
    shape.assign(1, static_cast<int64_t>(size));
    shape.insert(shape.end(), rows[first].begin(), rows[first].end());
    batches.append(shape);
    first += size;
  }
  return batches;
}

ColumnPtr stack_arrays(const ColumnPtr& column, BatchSizes sizes, Workspace& workspace) {
  RowShapes shapes = batch_shapes(column, sizes);
  const ColumnPtr packed = column->as<ArrayColumn>()->dense() ? column : compact(column, workspace);
  const ArrayColumn& rows = *packed->as<ArrayColumn>();
  const bool fixed_width = is_string(rows.dtype) && rows.form != Form::kArray;
  auto batches = std::make_shared<ArrayColumn>(
      rows.dtype, fixed_width ? Form::kTextArray : Form::kArray, std::move(shapes));
  batches->data = rows.row(0);
  size_t first = 0;
  for (const size_t size : sizes) {
    if (!batches->shapes.uniform()) batches->starts.push_back(rows.row(first));
    first += size;
  }
  batches->lendable = rows.lendable;
  batches->owners.push_back(packed);
  return batches;
}

std::shared_ptr<DictColumn> with_sorted_keys(const DictColumn& dict) {
  auto sorted = std::make_shared<DictColumn>(dict);
  std::ranges::sort(sorted->fields, {}, &DictColumn::Field::key);
  return sorted;
}

bool holds_foreign(const Column& column) {
  const auto* array = column.as<ArrayColumn>();
  return column.kind == Column::Kind::kForeign || (array != nullptr && array->original);
}

// One row, in the layout that a batch of `dtype` needs.
ColumnPtr harmonized(const RowRange& entry, DType dtype, Workspace& workspace) {
  ColumnPtr row = slice(entry.column, entry.begin, 1);
  if (const auto* dict = row->as<DictColumn>()) return with_sorted_keys(*dict);
  if (row->as<JsonColumn>() != nullptr) return row;
  const ArrayColumn& array = *row->as<ArrayColumn>();
  if (is_string(array.dtype)) return row;
  ArrayBuilder converted(dtype, Form::kArray, array.shapes, workspace);
  converter(array.dtype, dtype)(array.row(0), converted.row(0), array.shapes.items(0));
  return converted.finish();
}

// Evens out the differences that stacking overlooks: the order of keys, and numeric types.
ColumnPtr harmonized(const MixedColumn& mixed, Workspace& workspace) {
  DType dtype = DType::kBool;
  for (const RowRange& entry : mixed.entries) {
    const auto* array = entry.column->as<ArrayColumn>();
    if (array != nullptr && !is_string(array->dtype)) dtype = promote(dtype, array->dtype);
  }
  std::vector<RowRange> rows;
  for (const RowRange& entry : mixed.entries)
    rows.push_back({harmonized(entry, dtype, workspace), 0, 1});
  ColumnPtr result = gather(rows);
  for (size_t row = 1; result->kind == Column::Kind::kMixed && row < rows.size(); ++row) {
    const std::array pair = {rows[0], rows[row]};
    if (gather(pair)->kind == Column::Kind::kMixed)
      fail_structure(*pair[0].column, *pair[1].column);
  }
  return result;
}

// None has no leaves, so a batch of nothing else is None. It is not a missing value, though: one
// item in its place would make no batch.
ColumnPtr batch_of_none() {
  static constexpr std::string_view kNull = "null";
  const auto text = std::make_shared<ArrayColumn>(DType::kStr, Form::kTextArray, RowShapes(1, {1}));
  text->data = reinterpret_cast<const char*>(&kNull);
  return std::make_shared<JsonColumn>(text);
}

// One batch of a mixed or optional column.
ColumnPtr stack_uneven(const ColumnPtr& rows, Workspace& workspace, const ForeignStack& foreign) {
  const Column& column = *rows;
  size_t missing = 0;
  size_t first = 0;
  for (size_t row = 0; row < column.rows; ++row) {
    if (is_missing(column, row) && missing++ == 0) first = row;
  }
  if (missing == column.rows) return batch_of_none();
  if (missing > 0) throw MissingInBatch(first, "");
  ColumnPtr even;
  try {
    even = harmonized(*column.as<MixedColumn>(), workspace);
  } catch (const Error&) {
    // They may have been the host's before a cache kept them, and it stacks more, as 1 with "a".
    if (!foreign) throw;
    return foreign(rows, {&column.rows, 1}, workspace);
  }
  return stack(even, {&column.rows, 1}, workspace, foreign);
}

ColumnPtr stack_mixed(const ColumnPtr& column, BatchSizes sizes, Workspace& workspace,
                      const ForeignStack& foreign) {
  if (sizes.size() == 1) return stack_uneven(column, workspace, foreign);
  std::vector<RowRange> batches;
  size_t first = 0;
  for (const size_t& size : sizes) {
    batches.push_back({stack(slice(column, first, size), {&size, 1}, workspace, foreign), 0, 1});
    first += size;
  }
  return gather(batches);
}

}  // namespace

MissingInBatch::MissingInBatch(size_t member, std::string field)
    : Error(ErrorKind::kValue,
            concat("Expected all input elements to have the same structure, but ",
                   field.empty() ? "a value" : "the field " + field, " is missing in element ",
                   member, " of the batch; ", kMissingAdvice, " before `batch`")),
      member_(member),
      field_(std::move(field)) {}

ColumnPtr stack(const ColumnPtr& column, BatchSizes sizes, Workspace& workspace,
                const ForeignStack& foreign) {
  if (const auto* dict = column->as<DictColumn>()) {
    const std::shared_ptr<DictColumn> batches = with_sorted_keys(*dict);
    batches->rows = sizes.size();
    for (auto& field : batches->fields) {
      try {
        field.values = stack(field.values, sizes, workspace, foreign);
      } catch (const MissingInBatch& error) {
        const std::string inner = error.field().empty() ? "" : "/" + error.field();
        throw MissingInBatch(error.member(), quote(field.key) + inner);
      }
    }
    return batches;
  }
  if (const auto* json = column->as<JsonColumn>())
    return std::make_shared<JsonColumn>(stack_arrays(json->texts, sizes, workspace));
  const auto* mixed = column->as<MixedColumn>();
  const auto entry_holds_foreign = [](const RowRange& entry) {
    return holds_foreign(*entry.column);
  };
  if (mixed != nullptr ? std::ranges::any_of(mixed->entries, entry_holds_foreign)
                       : holds_foreign(*column)) {
    if (!foreign) fail(ErrorKind::kType, "cannot stack the host's objects without the host");
    return foreign(column, sizes, workspace);
  }
  if (column->kind != Column::Kind::kArray) return stack_mixed(column, sizes, workspace, foreign);
  return stack_arrays(column, sizes, workspace);
}

}  // namespace headrace
