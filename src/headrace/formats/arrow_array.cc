#include "headrace/formats/arrow_array.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/data/convert.h"
#include "headrace/data/gather.h"
#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"

namespace headrace::arrow {
namespace {

using Kind = Array::Kind;
using Rows = std::span<const Row>;

bool bit(const char* bits, int64_t index) { return (bits[index >> 3] >> (index & 7) & 1) != 0; }

// Dates and times are the integers that they are stored as.
DType dtype_of(std::string_view format, std::string_view name) {
  using enum DType;
  constexpr std::string_view kLetters = "bcsilCSILefgzZwuU";
  constexpr std::array kTypes = {kBool,   kInt8,   kInt16,  kInt32,   kInt64,   kUInt8,
                                 kUInt16, kUInt32, kUInt64, kFloat16, kFloat32, kFloat64,
                                 kBytes,  kBytes,  kBytes,  kStr,     kStr};
  if (format == "tdD" || format == "tts" || format == "ttm") return kInt32;
  if (format.starts_with('t') && !format.starts_with("ti")) return kInt64;
  const size_t found = kLetters.find(format[0]);
  if (found == std::string_view::npos)
    fail_data("the field ", quote(name), " has the Arrow type ", quote(format),
              ", which is not read");
  return kTypes[found];
}

bool holds_bytes(const Array& array) {
  return array.dtype == DType::kBytes || std::ranges::any_of(array.children, holds_bytes);
}

// A struct's offset applies to its fields, and so to theirs.
void skip_rows(Array& array, int64_t count) {
  array.first += count;
  if (array.kind != Kind::kStruct) return;
  for (Array& child : array.children) skip_rows(child, count);
}

void check_names(const Array& structs) {
  std::set<std::string_view> names;
  for (const Array& child : structs.children) {
    if (!names.insert(child.name).second)
      fail_data("the struct ", quote(structs.name), " has two fields named ", quote(child.name));
  }
}

// JSON has no bytes, so a list of structs with bytes is turned into a struct of lists.
Array turned(const Array& list, const Array& items) {
  Array result = list;
  result.name = items.name;
  result.children = {items};
  if (items.kind != Kind::kStruct) return result;
  result.kind = Kind::kStruct;
  result.children.clear();
  for (Array field : items.children) {
    field.outer_validity = items.outer_validity;
    if (items.validity != nullptr) field.outer_validity.emplace_back(items.validity, items.first);
    result.children.push_back(turned(list, field));
  }
  return result;
}

// Some consecutive items.
struct Items {
  const Array* array;
  int64_t begin;
  int64_t end;
};

bool has_null(const Items& items) {
  const Array& array = *items.array;
  if (array.validity == nullptr && array.outer_validity.empty() && array.kind != Kind::kNull)
    return false;
  for (int64_t index = items.begin; index < items.end; ++index) {
    if (array.is_null(index)) return true;
  }
  return false;
}

// Descends through a row's lists. False if it is no array.
bool flatten(Items& items, Shape& shape) {
  shape.clear();
  for (; items.array->kind == Kind::kList && !has_null(items);) {
    const Array& list = *items.array;
    if (items.begin == items.end) {
      shape.push_back(list.fixed_size);
      items = {list.children.data(), 0, 0};
      continue;
    }
    shape.push_back(list.start(items.begin + 1) - list.start(items.begin));
    for (int64_t index = items.begin + 1; index < items.end; ++index) {
      if (list.start(index + 1) - list.start(index) != shape.back()) return false;
    }
    items = {list.children.data(), list.start(items.begin), list.start(items.end)};
  }
  return items.array->kind == Kind::kItem && !has_null(items);
}

// The shape of a null list, and none of its items. False if such lists are no arrays.
bool flatten_null(Items& items, Shape& shape) {
  shape.clear();
  for (items.end = items.begin; items.array->kind == Kind::kList;
       items.array = items.array->children.data())
    shape.push_back(items.array->fixed_size);
  return items.array->kind == Kind::kItem;
}

// A row that is given no items is filled with zeros.
ColumnPtr copy_items(std::span<const Items> rows, RowShapes shapes, Workspace& workspace) {
  const DType dtype = rows[0].array->dtype;
  const Form form = shapes.rank() == 0 ? Form::kScalar : Form::kArray;
  ArrayBuilder output(dtype, form, std::move(shapes), workspace);
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows[row].begin == rows[row].end)
      std::fill_n(output.row(row), output.column().row_bytes(row), 0);
  }
  size_t row = 0;
  if (is_string(dtype)) {
    size_t bytes = 0;
    for (const auto& [array, begin, end] : rows)
      bytes += begin == end ? 0 : array->start(end) - array->start(begin);
    const BufferPtr buffer = workspace.allocate(bytes);
    output.column().owners.push_back(buffer);
    char* free = buffer->data();
    for (const auto& [array, begin, end] : rows) {
      auto* view = output.row_as<std::string_view>(row++);
      for (int64_t index = begin; index < end; ++index) {
        char* start = std::exchange(free, copy_bytes(free, array->string(index)));
        *view++ = {start, free};
      }
    }
  } else if (dtype == DType::kBool) {
    for (const auto& [array, begin, end] : rows) {
      char* target = output.row(row++);
      for (int64_t index = begin; index < end; ++index)
        *target++ = static_cast<char>(bit(array->data, array->first + index));
    }
  } else {
    const size_t size = item_size(dtype);
    for (const auto& [array, begin, end] : rows) {
      char* target = output.row(row++);
      if (begin == end) continue;
      const char* source = array->data + (array->first + begin) * size;
      if ((end - begin) * size == sizeof(uint64_t)) {  // Most scalars, which are not worth a call.
        store(target, load<uint64_t>(source));
      } else {
        copy_bytes(target, {source, (end - begin) * size});
      }
    }
  }
  return output.finish();
}

void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  json += '"';
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || static_cast<uint8_t>(letter) < ' ') {
      json += {'\\', 'u', '0', '0', kDigits[letter >> 4], kDigits[letter & 15]};
    } else {
      json += letter;
    }
  }
  json += '"';
}

template <class T>
T number_at(const Array& array, int64_t index, DType dtype) {
  T value{};
  converter(array.dtype, dtype)(array.data + (array.first + index) * item_size(array.dtype),
                                reinterpret_cast<char*>(&value), 1);
  return value;
}

std::string json_number(const Array& array, int64_t index) {
  if (array.dtype == DType::kBool) return bit(array.data, array.first + index) ? "true" : "false";
  if (is_signed(array.dtype)) return concat(number_at<int64_t>(array, index, DType::kInt64));
  if (is_integer(array.dtype)) return concat(number_at<uint64_t>(array, index, DType::kUInt64));
  const auto value = number_at<double>(array, index, DType::kFloat64);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::array<char, 32> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr};
}

void append_json(std::string& json, const Array& array, int64_t index, std::string_view field) {
  if (array.is_null(index)) {
    json += "null";
  } else if (array.kind == Kind::kList) {
    json += '[';
    for (int64_t item = array.start(index); item < array.start(index + 1); ++item) {
      if (json.back() != '[') json += ',';
      append_json(json, array.children[0], item, field);
    }
    json += ']';
  } else if (array.kind == Kind::kStruct) {
    json += '{';
    for (const Array& child : array.children) {
      if (json.back() != '{') json += ',';
      append_json_string(json, child.name);
      json += ':';
      append_json(json, child, index, field);
    }
    json += '}';
  } else if (array.dtype == DType::kBytes) {
    fail_data("the field ", quote(field), " has bytes in a list that is ragged or also has nulls");
  } else if (array.dtype == DType::kStr) {
    append_json_string(json, array.string(index));
  } else {
    json += json_number(array, index);
  }
}

ColumnPtr take_json(Rows rows, Workspace& workspace) {
  ArrayBuilder texts(DType::kStr, Form::kScalar, RowShapes(rows.size(), {}), workspace);
  Arena arena(workspace);
  auto* text = texts.row_as<std::string_view>(0);
  std::string json;
  for (const auto& [array, index] : rows) {
    json.clear();
    append_json(json, *array, index, array->name);
    *text++ = arena.copy(json);
  }
  arena.hand_over(texts.column().owners);
  return std::make_shared<JsonColumn>(texts.finish());
}

ColumnPtr take_scalars(Rows rows, Workspace& workspace) {
  std::vector<Items> items(rows.size());
  std::vector<uint8_t> present(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    const auto& [array, index] = rows[row];
    present[row] = array->is_null(index) ? 0 : 1;
    items[row] = {array, index, index + present[row]};
  }
  return with_presence(copy_items(items, RowShapes(rows.size(), {}), workspace),
                       std::move(present));
}

ColumnPtr take_structs(std::span<const Items> rows, Workspace& workspace) {
  const auto dict = std::make_shared<DictColumn>(rows.size());
  std::vector<Row> inner(rows.size());
  for (size_t field = 0; field < rows[0].array->children.size(); ++field) {
    for (size_t row = 0; row < rows.size(); ++row)
      inner[row] = {&rows[row].array->children[field], rows[row].begin};
    dict->fields.push_back({inner[0].array->name, take(inner, workspace)});
  }
  return dict;
}

}  // namespace

Array::Array(const CSchema& schema, const CArray& array)
    : name(schema.name == nullptr ? "" : schema.name), first(array.offset) {
  const std::string_view format = schema.format;
  if (format == "n") {
    kind = Kind::kNull;
    return;
  }
  if (schema.dictionary != nullptr) fail_data("the field ", quote(name), " is a dictionary");
  if (array.null_count != 0) validity = array.buffers[0];
  for (int64_t child = 0; child < array.child_count; ++child)
    children.emplace_back(*schema.children[child], *array.children[child]);
  if (format == "+s") {
    kind = Kind::kStruct;
    check_names(*this);
    for (Array& child : children) skip_rows(child, first);
    return;
  }
  if (format == "+l" || format == "+L" || format == "+m" || format.starts_with("+w:")) {
    kind = Kind::kList;
  } else {
    dtype = dtype_of(format, name);
    data = array.buffers[array.buffer_count - 1];
  }
  if (format.starts_with("w:") || format.starts_with("+w:")) {
    fixed_size = std::stoll(std::string(format.substr(format.find(':') + 1)));
  } else if (kind == Kind::kList || is_string(dtype)) {
    offsets = array.buffers[1];
    offset_size = format.back() <= 'Z' ? sizeof(int64_t) : sizeof(int32_t);
  }
  if (kind == Kind::kList && children[0].kind == Kind::kStruct && holds_bytes(children[0])) {
    children = turned(*this, children[0]).children;
    kind = Kind::kStruct;
  }
}

bool Array::is_null(int64_t index) const {
  for (const auto& [bits, offset] : outer_validity) {
    if (!bit(bits, offset + index)) return true;
  }
  return kind == Kind::kNull || (validity != nullptr && !bit(validity, first + index));
}

int64_t Array::start(int64_t index) const {
  if (offset_size == 0) return (first + index) * fixed_size;
  const char* offset = offsets + (first + index) * offset_size;
  return offset_size == sizeof(int32_t) ? load<int32_t>(offset) : load<int64_t>(offset);
}

std::string_view Array::string(int64_t index) const {
  return {data + start(index), data + start(index + 1)};
}

std::string type_signature(const Array& array) {
  std::string text = concat(static_cast<int>(array.kind), dtype_name(array.dtype), "(");
  for (const Array& child : array.children)
    text += concat(child.name.size(), ":", child.name, type_signature(child));
  return text + ")";
}

ColumnPtr take(Rows rows, Workspace& workspace) {
  if (rows[0].array->kind == Kind::kItem) return take_scalars(rows, workspace);
  const bool are_structs = rows[0].array->kind == Kind::kStruct;
  std::vector<Items> regular;
  regular.reserve(rows.size());
  std::vector<Row> others;
  std::vector<bool> is_regular(rows.size());
  std::vector<uint8_t> present;
  RowShapes shapes;
  Shape shape;
  for (size_t row = 0; row < rows.size(); ++row) {
    Items items{rows[row].array, rows[row].index, rows[row].index + 1};
    const bool is_null = has_null(items);
    if (is_null ? !flatten_null(items, shape) : !are_structs && !flatten(items, shape)) {
      if (!is_null) others.push_back(rows[row]);
      continue;
    }
    present.push_back(is_null ? 0 : 1);
    is_regular[row] = true;
    regular.push_back(items);
    shapes.append(shape);
  }
  ColumnPtr values;
  if (!regular.empty()) {
    values = are_structs ? take_structs(regular, workspace)
                         : with_presence(copy_items(regular, std::move(shapes), workspace),
                                         std::move(present));
  }
  if (regular.size() == rows.size()) return values;
  const ColumnPtr json = others.empty() ? nullptr : take_json(others, workspace);
  const ColumnPtr none = missing_rows(1);
  std::vector<RowRange> ranges;
  for (size_t row = 0, taken = 0, other = 0; row < rows.size(); ++row) {
    if (is_regular[row]) {
      ranges.push_back({values, taken++, 1});
    } else if (rows[row].array->is_null(rows[row].index)) {
      ranges.push_back({none, 0, 1});
    } else {
      ranges.push_back({json, other++, 1});
    }
  }
  return gather(ranges);
}

}  // namespace headrace::arrow
