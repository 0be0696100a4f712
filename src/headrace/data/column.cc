#include "headrace/data/column.h"

#include <algorithm>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"

namespace headrace {
namespace {

size_t array_bytes(const ArrayColumn& array, size_t begin, size_t count) {
  if (!is_string(array.dtype) && count == array.rows) {
    return array.shapes.total_items() * item_size(array.dtype);
  }
  size_t bytes = 0;
  if (is_string(array.dtype) && array.dense()) {
    const auto* items = reinterpret_cast<const std::string_view*>(array.row(begin));
    for (const auto& item : std::span(items, count * array.shapes.items(0))) bytes += item.size();
    return bytes;
  }
  for (size_t row = begin; row < begin + count; ++row) {
    if (is_string(array.dtype)) {
      for (const std::string_view item : array.strings(row)) bytes += item.size();
    } else {
      bytes += array.row_bytes(row);
    }
  }
  return bytes;
}

size_t count_bytes(const Column& column, size_t begin, size_t count, bool foreign_only) {
  size_t bytes = 0;
  if (const auto* array = column.as<ArrayColumn>()) {
    // Strings and views may point into the host's objects, so only a buffer of ours is ruled out.
    const bool ours = array->lendable && !is_string(array->dtype);
    if (!foreign_only || !ours) bytes = array_bytes(*array, begin, count);
  } else if (const auto* dict = column.as<DictColumn>()) {
    for (const auto& field : dict->fields) {
      bytes += count_bytes(*field.values, begin, count, foreign_only);
    }
  } else if (const auto* foreign = column.as<ForeignColumn>()) {
    bytes = foreign->estimated_bytes / column.rows * count;
  } else if (const auto* json = column.as<JsonColumn>()) {
    bytes = count_bytes(*json->texts, begin, count, foreign_only);
  } else if (const auto* optional = column.as<OptionalColumn>()) {
    if (optional->values) bytes = count_bytes(*optional->values, begin, count, foreign_only);
  } else {
    for (const RowRange& entry :
         std::span(column.as<MixedColumn>()->entries).subspan(begin, count)) {
      bytes += count_bytes(*entry.column, entry.begin, 1, foreign_only);
    }
  }
  return bytes;
}

// For scalars, which cost less to move than a call does.
template <size_t kBytes>
void copy_rows(const ArrayColumn& input, size_t begin, size_t end, char* to) {
  if (input.dense()) {
    copy_bytes(to, {input.row(begin), (end - begin) * kBytes});
    return;
  }
  for (const char* from : std::span(input.starts).subspan(begin, end - begin))
    std::memcpy(std::exchange(to, to + kBytes), from, kBytes);
}

}  // namespace

ArrayColumn::ArrayColumn(DType item_type, Form row_form, RowShapes row_shapes)
    : Column(kKind, row_shapes.rows()),
      dtype(item_type),
      form(row_form),
      shapes(std::move(row_shapes)) {}

const ColumnPtr* DictColumn::find(std::string_view key) const {
  for (const Field& field : fields) {
    if (field.key == key) return &field.values;
  }
  return nullptr;
}

const ColumnPtr& DictColumn::at(std::string_view key) const {
  const ColumnPtr* values = find(key);
  if (values == nullptr) fail(ErrorKind::kKey, "no field ", quote(key), " in ", describe(*this));
  return *values;
}

void DictColumn::set(const std::string& key, ColumnPtr values) {
  for (Field& field : fields) {
    if (field.key == key) {
      field.values = std::move(values);
      return;
    }
  }
  fields.push_back({key, std::move(values)});
}

size_t payload_bytes(const Column& column) { return count_bytes(column, 0, column.rows, false); }

size_t payload_bytes(const Column& column, size_t begin, size_t count) {
  return count_bytes(column, begin, count, false);
}

size_t foreign_bytes(const Column& column) { return count_bytes(column, 0, column.rows, true); }

std::string describe(const Column& column) {
  if (const auto* array = column.as<ArrayColumn>()) {
    if (array->shapes.rank() == 0) return std::string(dtype_name(array->dtype));
    return concat("an array of ", dtype_name(array->dtype), " with shape ",
                  describe_shape(array->shapes[0]));
  }
  if (const auto* dict = column.as<DictColumn>()) {
    std::string keys;
    for (const auto& field : dict->fields) keys += (keys.empty() ? "" : ", ") + quote(field.key);
    return keys.empty() ? "an empty dict" : "a dict with the keys " + keys;
  }
  if (const auto* json = column.as<JsonColumn>())
    return "the JSON value " + quote(expect_array(*json->texts).strings(0)[0]);
  if (column.kind == Column::Kind::kOptional) return "None";
  return column.kind == Column::Kind::kForeign ? "an object of another type"
                                               : "values of several types";
}

const ArrayColumn& expect_array(const Column& column) {
  const auto* array = column.as<ArrayColumn>();
  if (column.kind == Column::Kind::kOptional) fail_missing();
  if (const auto* json = column.as<JsonColumn>(); json && json->rows == 1) {
    const auto texts = expect_array(*json->texts).strings(0);
    if (!texts.empty() && std::ranges::count(texts, "null") == std::ssize(texts))
      fail(ErrorKind::kType, "the value is missing in all of the batch; ", kMissingAdvice,
           " before `batch`");
  }
  if (array == nullptr) {
    fail(ErrorKind::kType, "expected an array, a number or a string, not ", describe(column));
  }
  return *array;
}

const DictColumn& expect_dict(const Column& column) {
  const auto* dict = column.as<DictColumn>();
  if (dict == nullptr) {
    fail(ErrorKind::kType, "expected a dict with string keys, not ", describe(column));
  }
  return *dict;
}

ArrayBuilder::ArrayBuilder(DType dtype, Form form, RowShapes shapes, Workspace& workspace)
    : column_(std::make_shared<ArrayColumn>(dtype, form, std::move(shapes))) {
  ArrayColumn& array = *column_;
  array.lendable = workspace.allocate(array.shapes.total_items() * item_size(dtype));
  array.data = array.lendable->data();
  if (array.shapes.uniform()) return;
  array.starts.resize(array.rows);
  const char* start = array.data;
  for (size_t row = 0; row < array.rows; ++row) {
    array.starts[row] = start;
    start += array.row_bytes(row);
  }
}

ColumnPtr compact(const ColumnPtr& array, Workspace& workspace) {
  const ArrayColumn& input = expect_array(*array);
  ArrayBuilder output(input.dtype, input.form, input.shapes, workspace);
  workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
    switch (input.shapes.uniform() ? input.row_bytes(0) : 0) {
      case 4: return copy_rows<4>(input, begin, end, output.row(begin));
      case 8: return copy_rows<8>(input, begin, end, output.row(begin));
      case 16: return copy_rows<16>(input, begin, end, output.row(begin));
      default: break;
    }
    for (size_t row = begin; row < end; ++row) {
      copy_bytes(output.row(row), {input.row(row), input.row_bytes(row)});
    }
  });
  if (is_string(input.dtype)) output.column().owners.push_back(array);
  return output.finish();
}

}  // namespace headrace
