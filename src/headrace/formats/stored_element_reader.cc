#include <algorithm>
#include <unordered_map>

#include "headrace/base/bytes.h"
#include "headrace/data/json_column.h"
#include "headrace/formats/line_file.h"
#include "headrace/formats/stored_element.h"

namespace headrace::stored {
namespace {

constexpr const char* kElement = "a stored element";
constexpr const char* kLayout = "the layout of a stored element";

// Leaves `element` at its values.
std::string_view take_layout(ByteReader& element) {
  if (const uint8_t version = element.byte(); version != kVersion) {
    fail_data("the record is not an element stored in version ", int{kVersion},
              " of the format: its version is ", int{version});
  }
  return element.take(element.varint());
}

// Reads elements of one layout, a field of all of them at a time.
class AlikeReader {
 public:
  AlikeReader(std::string_view layout, std::span<ByteReader> rows, const Owner& owner,
              Workspace& workspace, const ObjectReader* objects)
      : layout_(layout, kLayout),
        rows_(rows),
        owner_(owner),
        workspace_(workspace),
        objects_(objects) {}

  ColumnPtr read() {
    ColumnPtr column = read_part(0);
    if (!layout_.done() || !std::ranges::all_of(rows_, &ByteReader::done))
      fail_data(kElement, " goes on after its last value");
    return column;
  }

 private:
  ColumnPtr read_part(size_t depth) {
    const uint8_t tag = layout_.byte();
    switch (static_cast<Tag>(tag)) {
      case Tag::kDict: return read_dict(depth);
      case Tag::kJson: return read_json();
      case Tag::kObject: return read_objects();
    }
    return read_array(tag);
  }

  ColumnPtr read_dict(size_t depth) {
    if (depth >= kDeepest) fail_data(kElement, " has over ", kDeepest, " levels of nesting");
    const auto dict = std::make_shared<DictColumn>(rows_.size());
    std::vector<std::string_view> keys;
    for (uint64_t left = layout_.varint(); left > 0; --left) {
      keys.push_back(layout_.take(layout_.varint()));
      dict->fields.push_back({std::string(keys.back()), read_part(depth + 1)});
    }
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end())
      fail_data(kElement, " has the key ", quote(*twice), " twice");
    return dict;
  }

  ColumnPtr read_json() {
    ColumnPtr column = read_array(layout_.byte());
    const ArrayColumn& texts = expect_array(*column);
    for (size_t row = 0; row < texts.rows; ++row) {
      if (texts.dtype != DType::kStr || texts.shapes.items(row) == 0)
        fail_data(kElement, " has a JSON value without text");
    }
    return std::make_shared<JsonColumn>(std::move(column));
  }

  ColumnPtr read_objects() {
    if (objects_ == nullptr) fail_data(kElement, " holds a Python object where none is expected");
    std::vector<std::string_view> objects;
    objects.reserve(rows_.size());
    for (ByteReader& row : rows_) objects.push_back(row.take(row.varint()));
    return (*objects_)(objects);
  }

  ColumnPtr read_array(uint8_t tag) {
    const auto dtype = static_cast<DType>(tag % 16);
    const auto form = static_cast<Form>(tag / 16);
    const size_t rank = layout_.byte();
    if (dtype > DType::kStr || form > Form::kHostScalar ||
        rank > (form >= Form::kScalar ? 0 : kDeepest) ||
        (form == Form::kTextArray && !is_string(dtype))) {
      fail_data(kLayout, " names the unknown type ", int{tag}, " of rank ", rank);
    }
    RowShapes shapes = read_shapes(rank, is_string(dtype) ? 1 : item_size(dtype));
    if (!is_string(dtype) && !shapes.uniform()) return borrow(dtype, form, std::move(shapes));
    ArrayBuilder array(dtype, form, std::move(shapes), workspace_);
    is_string(dtype) ? fill_strings(array) : fill_numbers(array);
    return array.finish();
  }

  RowShapes read_shapes(size_t rank, size_t least_item_bytes) {
    if (rank == 0) return {rows_.size(), {}};
    RowShapes shapes;
    Shape shape(rank);
    for (ByteReader& row : rows_) {
      take_shape(row, least_item_bytes, shape);
      shapes.append(shape);
    }
    return shapes;
  }

  ColumnPtr borrow(DType dtype, Form form, RowShapes shapes) {
    const auto array = std::make_shared<ArrayColumn>(dtype, form, std::move(shapes));
    array->starts.reserve(rows_.size());
    for (ByteReader& row : rows_)
      array->starts.push_back(row.take(array->row_bytes(array->starts.size())).data());
    array->owners.push_back(owner_);
    return array;
  }

  template <size_t kBytes>
  void fill_small(char* target) {
    for (ByteReader& row : rows_) {
      std::memcpy(target, row.take(kBytes).data(), kBytes);
      target += kBytes;
    }
  }

  void fill_numbers(const ArrayBuilder& array) {
    char* const target = array.row(0);
    const size_t each = array.column().row_bytes(0);
    if (each == sizeof(uint32_t)) return fill_small<sizeof(uint32_t)>(target);
    if (each == sizeof(uint64_t)) return fill_small<sizeof(uint64_t)>(target);
    workspace_.parallel_for(rows_.size(), array.bytes(), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) copy_bytes(target + i * each, rows_[i].take(each));
    });
  }

  void fill_strings(const ArrayBuilder& array) {
    ArrayColumn& column = array.column();
    auto* item = array.row_as<std::string_view>(0);
    for (size_t i = 0; i < rows_.size(); ++i) {
      for (size_t left = column.shapes.items(i); left > 0; --left, ++item) {
        *item = rows_[i].take(rows_[i].varint());
        if (column.dtype == DType::kStr) check_utf8(*item);
      }
    }
    column.owners.push_back(owner_);
  }

  ByteReader layout_;
  const std::span<ByteReader> rows_;
  const Owner& owner_;
  Workspace& workspace_;
  const ObjectReader* const objects_;
};

struct LayoutGroup {
  std::string_view layout;  // Empty for holes.
  std::vector<ByteReader> rows;
  ColumnPtr column;
  size_t taken = 0;
};

}  // namespace

void take_shape(ByteReader& row, size_t least_item_bytes, Shape& shape) {
  uint64_t bytes = least_item_bytes;
  uint64_t bytes_unless_empty = bytes;
  for (int64_t& dimension : shape) {
    const uint64_t size = row.varint();
    if (size > 0 && (__builtin_mul_overflow(bytes_unless_empty, size, &bytes_unless_empty) ||
                     bytes_unless_empty > SIZE_MAX / 64)) {
      fail_data(kElement, " has an impossible shape");
    }
    bytes *= size;
    dimension = static_cast<int64_t>(size);
  }
  if (bytes > row.rest().size()) fail_data(kElement, " ends too early");
}

Block decode(std::span<const std::string_view> elements, const Owner& owner, Workspace& workspace,
             const ObjectReader* objects) {
  std::vector<LayoutGroup> groups;
  std::unordered_map<std::string_view, size_t> by_layout;
  std::vector<std::pair<size_t, size_t>> runs;  // A group, and how many of its rows come next.
  for (const std::string_view element : elements) {
    ByteReader row(element, kElement);
    const std::string_view layout = take_layout(row);
    if (layout.empty() && !row.done()) fail_data(kElement, " has values but no layout");
    if (runs.empty() || groups[runs.back().first].layout != layout) {
      const auto [found, is_new] = by_layout.try_emplace(layout, groups.size());
      if (is_new) groups.push_back({layout, {}, nullptr, 0});
      if (runs.empty()) groups[0].rows.reserve(elements.size());
      runs.emplace_back(found->second, 0);
    }
    groups[runs.back().first].rows.push_back(row);
    ++runs.back().second;
  }
  for (LayoutGroup& group : groups) {
    if (!group.layout.empty())
      group.column = AlikeReader(group.layout, group.rows, owner, workspace, objects).read();
  }
  BlockBuilder block;
  for (const auto& [index, count] : runs) {
    LayoutGroup& group = groups[index];
    if (group.column) block.append_rows(group.column, group.taken, count);
    for (size_t i = 0; !group.column && i < count; ++i) block.append_gap(nullptr);
    group.taken += count;
  }
  return block.finish();
}

std::vector<std::string_view> byte_strings(const Column& column) {
  const ArrayColumn& array = expect_array(column);
  if (array.dtype != DType::kBytes || array.shapes.rank() != 0)
    fail(ErrorKind::kType, "expected bytes, not ", describe(column));
  std::vector<std::string_view> rows(array.rows);
  for (size_t row = 0; row < array.rows; ++row) rows[row] = load<std::string_view>(array.row(row));
  return rows;
}

bool holds_objects(std::string_view element) {
  ByteReader row(element, kElement);
  ByteReader layout(take_layout(row), kLayout);
  // Every part but the first is a field, so it follows a key.
  for (bool has_key = false; !layout.done(); has_key = true) {
    if (has_key) layout.take(layout.varint());
    auto tag = static_cast<Tag>(layout.byte());
    if (tag == Tag::kObject) return true;
    while (tag > Tag::kDict) tag = static_cast<Tag>(layout.byte());
    layout.varint();  // The number of fields, or a rank.
  }
  return false;
}

}  // namespace headrace::stored
