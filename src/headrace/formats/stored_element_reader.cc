#include <algorithm>
#include <unordered_map>

#include "headrace/base/bytes.h"
#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"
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

// The bytes that `read` takes.
template <class Read>
std::string_view taken_by(ByteReader& reader, const Read& read) {
  const std::string_view before = reader.rest();
  read();
  return before.substr(0, before.size() - reader.rest().size());
}

bool is_at_dict(const ByteReader& layout) {
  return layout.rest().starts_with(static_cast<char>(Tag::kDict));
}

// The layout of a part that is no dict.
std::string_view take_leaf(ByteReader& layout) {
  return taken_by(layout, [&] {
    const auto tag = static_cast<Tag>(layout.byte());
    if (tag != Tag::kObject && tag != Tag::kNull) layout.take(tag == Tag::kJson ? 2 : 1);
  });
}

// Tells of the bytes that spell the dicts and their keys, and of each leaf between them.
template <class OnFrame, class OnLeaf>
void walk_layout(std::string_view bytes, const OnFrame& on_frame, const OnLeaf& on_leaf) {
  ByteReader layout(bytes, kLayout);
  // Every part but the first is a field, so it follows a key.
  for (bool has_key = false; !layout.done(); has_key = true) {
    if (has_key) on_frame(taken_by(layout, [&] { layout.take(layout.varint()); }));
    if (is_at_dict(layout)) {
      on_frame(taken_by(layout, [&] {
        layout.byte();
        layout.varint();
      }));
    } else {
      on_leaf(take_leaf(layout));
    }
  }
}

// Sorts a sequence into groups, and remembers the way back.
class Grouping {
 public:
  void add(size_t group) {
    if (runs_.empty() || runs_.back().first != group) runs_.emplace_back(group, 0);
    ++runs_.back().second;
  }

  // The rows of a null column are holes.
  Block merge(const std::vector<ColumnPtr>& columns) const {
    BlockBuilder block;
    std::vector<size_t> taken(columns.size());
    for (const auto& [group, count] : runs_) {
      if (columns[group]) block.append_rows(columns[group], taken[group], count);
      for (size_t i = 0; !columns[group] && i < count; ++i) block.append_gap(nullptr);
      taken[group] += count;
    }
    return block.finish();
  }

 private:
  std::vector<std::pair<size_t, size_t>> runs_;  // A group, and how many of its rows come next.
};

struct Surroundings {
  const Owner& owner;
  Workspace& workspace;
  const ObjectReader* objects;
};

// Reads one leaf of several elements, in which it has the same type.
class LeafColumnReader {
 public:
  LeafColumnReader(std::span<ByteReader> rows, const Surroundings& with)
      : rows_(rows), owner_(with.owner), workspace_(with.workspace), objects_(with.objects) {}

  // An array counts as present, whatever `leaf` says.
  ColumnPtr read(std::string_view leaf) {
    const auto byte = [&](size_t at) { return static_cast<uint8_t>(leaf[at]); };
    switch (static_cast<Tag>(byte(0))) {
      case Tag::kNull: return missing_rows(rows_.size());
      case Tag::kJson: return as_json(read_array(byte(1), byte(2)));
      case Tag::kObject: return read_objects();
      default: return read_array(byte(0), byte(1) % kMissing);
    }
  }

 private:
  static ColumnPtr as_json(ColumnPtr column) {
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

  ColumnPtr read_array(uint8_t tag, size_t rank) {
    const auto dtype = static_cast<DType>(tag % 16);
    const auto form = static_cast<Form>(tag / 16);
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

  const std::span<ByteReader> rows_;
  const Owner& owner_;
  Workspace& workspace_;
  const ObjectReader* const objects_;
};

// Elements with the same dicts and keys, which are read a field of all of them at a time. Their
// leaves may differ in type: in a table, hardly two rows lack the same values.
class AlikeElements {
 public:
  void reserve(size_t rows) { rows_.reserve(rows); }

  void add(std::string_view layout, const ByteReader& values, bool is_like_last) {
    if (rows_.empty() || layouts_.size() > 1 || !(is_like_last || layouts_[0].rest() == layout)) {
      if (layouts_.size() == 1) layouts_.resize(rows_.size(), ByteReader(layouts_[0]));
      layouts_.emplace_back(layout, kLayout);
    }
    rows_.push_back(values);
  }

  // Null for holes.
  ColumnPtr read(const Surroundings& with) {
    ColumnPtr column = layouts_[0].done() ? nullptr : read_part(0, with);
    if (!layouts_[0].done() || !std::ranges::all_of(rows_, &ByteReader::done))
      fail_data(kElement, " goes on after its last value");
    return column;
  }

 private:
  ColumnPtr read_part(size_t depth, const Surroundings& with) {
    if (!is_at_dict(layouts_[0])) return read_leaf(with);
    if (depth >= kDeepest) fail_data(kElement, " has over ", kDeepest, " levels of nesting");
    const auto dict = std::make_shared<DictColumn>(rows_.size());
    std::vector<std::string_view> keys;
    take_shared(1);
    for (uint64_t left = shared_varint(); left > 0; --left) {
      keys.push_back(take_shared(shared_varint()));
      dict->fields.push_back({std::string(keys.back()), read_part(depth + 1, with)});
    }
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end())
      fail_data(kElement, " has the key ", quote(*twice), " twice");
    return dict;
  }

  std::string_view take_shared(uint64_t count) {
    shared_bytes_ += count;
    return layouts_[0].take(count);
  }

  uint64_t shared_varint() {
    uint64_t value = 0;
    shared_bytes_ += taken_by(layouts_[0], [&] { value = layouts_[0].varint(); }).size();
    return value;
  }

  ColumnPtr read_leaf(const Surroundings& with) {
    std::vector<std::string_view> leaves;
    leaves.reserve(layouts_.size());
    for (ByteReader& layout : layouts_) {
      if (!leaves.empty()) layout.take(shared_bytes_);
      leaves.push_back(take_leaf(layout));
    }
    shared_bytes_ = 0;
    const auto is_like_first = [&](std::string_view leaf) {
      return type_of(leaf) == type_of(leaves[0]);
    };
    return std::ranges::all_of(leaves, is_like_first) ? read_one_type(leaves, rows_, with)
                                                      : read_by_type(leaves, with);
  }

  // A missing array has the type of a present one.
  static uint32_t type_of(std::string_view leaf) {
    uint32_t type = 0;
    for (const char byte : leaf) type = type << 8 | static_cast<uint8_t>(byte);
    return leaf.size() == 2 ? (type & ~uint32_t{kMissing}) | 1U << 24 : type;
  }

  // `leaves` has one for each row, or one for all.
  static ColumnPtr read_one_type(std::span<const std::string_view> leaves,
                                 std::span<ByteReader> rows, const Surroundings& with) {
    ColumnPtr values = LeafColumnReader(rows, with).read(leaves[0]);
    if (leaves[0].size() != 2) return values;
    std::vector<uint8_t> present(leaves.size());
    std::ranges::transform(leaves, present.begin(), [](std::string_view leaf) {
      return static_cast<uint8_t>(leaf[1]) < kMissing;
    });
    if (present[0] == 0) present.resize(rows.size(), 0);
    return with_presence(std::move(values), std::move(present));
  }

  ColumnPtr read_by_type(std::span<const std::string_view> leaves, const Surroundings& with) {
    struct OfType {
      std::vector<std::string_view> leaves;
      std::vector<ByteReader> rows;
      std::vector<size_t> places;
    };
    std::vector<OfType> groups;
    std::unordered_map<uint32_t, size_t> by_type;
    Grouping grouping;
    for (size_t row = 0; row < rows_.size(); ++row) {
      const auto [found, is_new] = by_type.try_emplace(type_of(leaves[row]), groups.size());
      OfType& group = is_new ? groups.emplace_back() : groups[found->second];
      group.leaves.push_back(leaves[row]);
      group.rows.push_back(rows_[row]);
      group.places.push_back(row);
      grouping.add(found->second);
    }
    std::vector<ColumnPtr> columns;
    for (OfType& group : groups) {
      columns.push_back(read_one_type(group.leaves, group.rows, with));
      for (size_t i = 0; i < group.rows.size(); ++i) rows_[group.places[i]] = group.rows[i];
    }
    return grouping.merge(columns).values;
  }

  std::vector<ByteReader> layouts_;  // One for each row, or one for all.
  std::vector<ByteReader> rows_;
  size_t shared_bytes_ = 0;  // Those that the first layout is ahead of the others.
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
  std::vector<AlikeElements> groups;
  std::unordered_map<std::string, size_t> by_frame;
  Grouping grouping;
  std::string frame;
  std::string_view last_layout;
  size_t group = 0;
  for (const std::string_view element : elements) {
    ByteReader row(element, kElement);
    const std::string_view layout = take_layout(row);
    const bool is_like_last = !groups.empty() && layout == last_layout;
    if (!is_like_last) {
      frame.clear();
      walk_layout(
          layout, [&](std::string_view bytes) { frame += bytes; },
          [&](std::string_view /*leaf*/) { frame += '.'; });
      group = by_frame.try_emplace(frame, groups.size()).first->second;
      if (group == groups.size()) groups.emplace_back().reserve(group == 0 ? elements.size() : 0);
      last_layout = layout;
    }
    groups[group].add(layout, row, is_like_last);
    grouping.add(group);
  }
  std::vector<ColumnPtr> columns;
  columns.reserve(groups.size());
  for (AlikeElements& alike : groups) columns.push_back(alike.read({owner, workspace, objects}));
  return grouping.merge(columns);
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
  bool found = false;
  walk_layout(
      take_layout(row), [](std::string_view /*frame*/) {},
      [&](std::string_view leaf) { found = found || static_cast<Tag>(leaf[0]) == Tag::kObject; });
  return found;
}

}  // namespace headrace::stored
