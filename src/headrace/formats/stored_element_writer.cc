#include "headrace/base/bytes.h"
#include "headrace/data/json_column.h"
#include "headrace/formats/stored_element.h"

namespace headrace::stored {

// These numbers are in the files.
static_assert(static_cast<int>(DType::kFloat64) == 12 && static_cast<int>(DType::kStr) == 14);
static_assert(static_cast<int>(Form::kTextArray) == 1 && static_cast<int>(Form::kHostScalar) == 3);

void Writer::row(const Column& column, size_t row, size_t depth) {
  if (const auto* values = column.as<ArrayColumn>()) {
    if (values->original) return this->row(*values->original, row, depth);
    array(values->dtype, values->form, values->shapes[row], values->row(row));
  } else if (const auto* fields = column.as<DictColumn>()) {
    dict(fields->fields.size(), depth);
    for (const DictColumn::Field& field : fields->fields) {
      key(field.key);
      this->row(*field.values, row, depth + 1);
    }
  } else if (const auto* mixed = column.as<MixedColumn>()) {
    this->row(*mixed->entries[row].column, mixed->entries[row].begin, depth);
  } else if (const auto* optional = column.as<OptionalColumn>()) {
    optional_row(*optional, row, depth);
  } else if (const auto* json = column.as<JsonColumn>()) {
    layout_ += static_cast<char>(Tag::kJson);
    this->row(*json->texts, row, depth);
  } else if (const auto* foreign = column.as<ForeignColumn>(); foreign != nullptr && host_) {
    (*host_)(*this, foreign->objects[row], depth);
  } else {
    fail(ErrorKind::kType, "cannot store ", describe(column));
  }
}

void Writer::dict(size_t fields, size_t depth) {
  if (depth >= kDeepest)
    fail(ErrorKind::kValue, "a stored element is limited to ", kDeepest, " levels of nesting");
  layout_ += static_cast<char>(Tag::kDict);
  append_varint(layout_, fields);
}

void Writer::key(std::string_view key) {
  append_varint(layout_, key.size());
  layout_ += key;
}

void Writer::optional_row(const OptionalColumn& column, size_t row, size_t depth) {
  if (column.present[row] != 0) return this->row(*column.values, row, depth);
  if (!column.typed) {
    layout_ += static_cast<char>(Tag::kNull);
    return;
  }
  const ArrayColumn& model = expect_array(*column.values);
  begin_array(model.dtype, model.form, model.shapes[row], kMissing);
  values_.append(is_string(model.dtype) ? model.shapes.items(row) : model.row_bytes(row), '\0');
}

void Writer::begin_array(DType dtype, Form form, ShapeView shape, uint8_t flags) {
  if (shape.size() > kDeepest)
    fail(ErrorKind::kValue, "a stored array is limited to ", kDeepest, " dimensions");
  layout_ += static_cast<char>(16 * static_cast<int>(form) + static_cast<int>(dtype));
  layout_ += static_cast<char>(shape.size() + flags);
  for (const int64_t dimension : shape) append_varint(values_, dimension);
}

void Writer::array(DType dtype, Form form, ShapeView shape, const char* items) {
  begin_array(dtype, form, shape, 0);
  const size_t count = item_count(shape);
  if (!is_string(dtype)) return add_values({items, count * item_size(dtype)});
  for (size_t i = 0; i < count; ++i) {
    const auto item = load<std::string_view>(items + i * sizeof(std::string_view));
    append_varint(values_, item.size());
    add_values(item);
  }
}

void Writer::object(std::string_view bytes) {
  layout_ += static_cast<char>(Tag::kObject);
  append_varint(values_, bytes.size());
  values_ += bytes;
}

void Writer::add_values(std::string_view bytes) {
  constexpr size_t kLongRun = 256;
  if (bytes.size() < kLongRun) {
    values_ += bytes;
  } else {
    inserts_.push_back({values_.size(), bytes});
  }
}

std::string_view Writer::finish(Arena& arena) {
  std::string head(1, static_cast<char>(kVersion));
  append_varint(head, layout_.size());
  size_t size = head.size() + layout_.size() + values_.size();
  for (const Insert& insert : inserts_) size += insert.bytes.size();
  char* const start = arena.allocate(size);
  char* end = copy_bytes(copy_bytes(start, head), layout_);
  const std::string_view values = values_;
  size_t copied = 0;
  for (const Insert& insert : inserts_) {
    end = copy_bytes(copy_bytes(end, values.substr(copied, insert.offset - copied)), insert.bytes);
    copied = insert.offset;
  }
  copy_bytes(end, values.substr(copied));
  layout_.clear();
  values_.clear();
  inserts_.clear();
  return {start, size};
}

ColumnPtr encode(const Column& column, Workspace& workspace, const Writer::Host* host) {
  ArrayBuilder output(DType::kBytes, Form::kScalar, RowShapes(column.rows, {}), workspace);
  auto* elements = output.row_as<std::string_view>(0);
  Arena arena(workspace);
  Writer writer(host);
  for (size_t row = 0; row < column.rows; ++row) {
    writer.row(column, row);
    elements[row] = writer.finish(arena);
  }
  arena.hand_over(output.column().owners);
  return output.finish();
}

}  // namespace headrace::stored
