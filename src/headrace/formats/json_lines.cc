#include "headrace/formats/json_lines.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/data/gather.h"
#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"
#include "headrace/formats/json_object.h"

namespace headrace {
namespace {

using Cells = std::vector<JsonValue>;

bool is_null_cell(const JsonValue& cell) {
  return cell.sort == JsonValue::Sort::kJson && cell.bytes == "null";
}

// One row for each of the cells, which are of one sort.
ColumnPtr column_of_alike(const Cells& cells, const Owner& memory, Workspace& workspace) {
  const JsonValue& first = cells[0];
  if (is_null_cell(first)) return missing_rows(cells.size());
  if (first.sort == JsonValue::Sort::kList) {
    RowShapes shapes;
    for (const JsonValue& cell : cells) {
      const auto length = static_cast<int64_t>(cell.bytes.size() / item_size(cell.dtype));
      shapes.append({&length, 1});
    }
    const auto lists = std::make_shared<ArrayColumn>(first.dtype, Form::kArray, std::move(shapes));
    lists->starts.reserve(cells.size());
    for (const JsonValue& cell : cells) lists->starts.push_back(cell.bytes.data());
    lists->owners.push_back(memory);
    return lists;
  }
  const bool is_text = first.dtype == DType::kStr;
  ArrayBuilder scalars(first.dtype, is_text ? Form::kScalar : Form::kHostScalar,
                       RowShapes(cells.size(), {}), workspace);
  char* item = scalars.row(0);
  for (const JsonValue& cell : cells) {
    const std::string_view view(reinterpret_cast<const char*>(&cell.bytes), sizeof cell.bytes);
    item = copy_bytes(item, is_text ? view : cell.bytes);
  }
  if (is_text) scalars.column().owners.push_back(memory);
  if (first.sort == JsonValue::Sort::kJson) return std::make_shared<JsonColumn>(scalars.finish());
  return scalars.finish();
}

// Builds a column for each set of rows that are alike by `trait`, and puts the rows back in order.
template <class Trait>
ColumnPtr by_groups(size_t rows, const Trait& trait,
                    FunctionRef<ColumnPtr(std::span<const size_t>)> build) {
  struct Group {
    std::vector<size_t> rows;
    ColumnPtr column;
  };
  std::map<std::decay_t<decltype(trait(0))>, Group> groups;
  std::vector<std::pair<Group*, size_t>> places;
  places.reserve(rows);
  for (size_t row = 0; row < rows; ++row) {
    Group& group =
        row > 0 && trait(row) == trait(row - 1) ? *places.back().first : groups[trait(row)];
    places.emplace_back(&group, group.rows.size());
    group.rows.push_back(row);
  }
  for (auto& entry : groups) entry.second.column = build(entry.second.rows);
  if (groups.size() == 1) return groups.begin()->second.column;
  std::vector<RowRange> ranges;
  ranges.reserve(rows);
  for (const auto& [group, row] : places) ranges.push_back({group->column, row, 1});
  return gather(ranges);
}

// Collects the members of one object after another.
class Table {
 public:
  static constexpr size_t kUnwanted = SIZE_MAX;

  Table(const JsonLineParser::Keys& columns, bool is_fixed)
      : takes_any_key_(!columns), is_fixed_(is_fixed) {
    if (columns) {
      for (const std::string& name : *columns) add_key(name);
    }
  }

  // Where the value of the current row's next member goes; null if it is not wanted. As in a dict,
  // a key that comes again keeps its place and takes the later value.
  JsonValue* cell_for(std::string_view name) {
    const size_t id = id_of(name);
    if (id == kUnwanted) return nullptr;
    Key& key = keys_[id];
    if (std::exchange(key.last_row, rows_.size()) != rows_.size()) {
      key.cell = row_start_ + (is_fixed_ ? id : row_keys_.size());
      row_keys_.push_back(id);
      cells_.resize(row_start_ + (is_fixed_ ? keys_.size() : row_keys_.size()));
    }
    return &cells_[key.cell];
  }

  void end_row() {
    if (is_fixed_) {
      for (size_t id = 0; id < keys_.size(); ++id) {
        if (keys_[id].last_row != rows_.size())
          fail_data("the object has no key ", quote(keys_[id].name));
        row_keys_[id] = id;
      }
    }
    if (layouts_.empty() || layouts_.back() != row_keys_) layouts_.push_back(row_keys_);
    rows_.push_back({std::exchange(row_start_, cells_.size()), layouts_.size() - 1});
    row_keys_.clear();
    member_ = 0;
  }

  ColumnPtr finish(const Owner& memory, Workspace& workspace) const {
    const auto keys_of = [this](size_t row) -> const auto& { return layouts_[rows_[row].layout]; };
    return by_groups(rows_.size(), keys_of, [&](std::span<const size_t> rows) -> ColumnPtr {
      const auto dicts = std::make_shared<DictColumn>(rows.size());
      for (const size_t id : keys_of(rows[0])) {
        ColumnPtr values = field(dicts->fields.size(), rows, memory, workspace);
        dicts->fields.push_back({keys_[id].name, std::move(values)});
      }
      return dicts;
    });
  }

 private:
  struct Key {
    std::string name;
    size_t last_row = SIZE_MAX;
    size_t cell = 0;  // In that row.
  };

  struct Row {
    size_t first_cell;
    size_t layout;
  };

  size_t add_key(std::string_view name) {
    keys_.push_back({std::string(name)});
    return ids_[keys_.back().name] = keys_.size() - 1;
  }

  // Most lines have the keys of the line before, in its order.
  size_t id_of(std::string_view name) {
    if (member_ == guesses_.size()) guesses_.push_back(kUnwanted);
    size_t& id = guesses_[member_++];
    if (id != kUnwanted && keys_[id].name == name) return id;
    if (const auto found = ids_.find(name); found != ids_.end()) return id = found->second;
    return id = takes_any_key_ ? add_key(name) : kUnwanted;
  }

  ColumnPtr field(size_t place, std::span<const size_t> rows, const Owner& memory,
                  Workspace& workspace) const {
    const auto cell = [&](size_t i) -> const JsonValue& {
      return cells_[rows_[rows[i]].first_cell + place];
    };
    const auto type_of = [&](size_t i) {
      return std::tuple(cell(i).sort, cell(i).dtype, is_null_cell(cell(i)));
    };
    return by_groups(rows.size(), type_of, [&](std::span<const size_t> alike) {
      Cells cells;
      cells.reserve(alike.size());
      for (const size_t i : alike) cells.push_back(cell(i));
      return column_of_alike(cells, memory, workspace);
    });
  }

  const bool takes_any_key_;
  const bool is_fixed_;
  std::deque<Key> keys_;  // `ids_` points into them.
  std::unordered_map<std::string_view, size_t> ids_;
  std::vector<size_t> guesses_;
  std::vector<std::vector<size_t>> layouts_;
  std::vector<Row> rows_;
  Cells cells_;
  std::vector<size_t> row_keys_;
  size_t row_start_ = 0;
  size_t member_ = 0;
};

size_t depth_limit() {
  constexpr uint64_t kBeyondPython = 900;  // Whose parser would run out of recursion.
  return std::min(Limit("HEADRACE_MAX_JSON_DEPTH", 200).bytes(), kBeyondPython);
}

}  // namespace

JsonLineParser::JsonLineParser(Keys columns)
    : columns_(std::move(columns)),
      demands_columns_(columns_.has_value()),
      deepest_(depth_limit()) {}

std::optional<JsonLineParser> JsonLineParser::narrowed(const std::set<std::string>& needed) const {
  std::vector kept = columns_.value_or(std::vector(needed.begin(), needed.end()));
  std::erase_if(kept, [&](const std::string& key) { return !needed.contains(key); });
  if (kept == columns_) return std::nullopt;
  JsonLineParser narrow = *this;
  narrow.columns_ = std::move(kept);
  return narrow;
}

ColumnPtr JsonLineParser::parse(std::span<const std::string_view> lines,
                                Workspace& workspace) const {
  size_t longest = 0;
  size_t total = 0;
  for (const std::string_view line : lines) {
    longest = std::max(longest, line.size());
    total += line.size();
  }
  // A few wanted columns of a wide line should not hold on to the room for all.
  Arena arena(workspace, lines.size() == 1 ? 0 : total / (columns_ ? 4 : 1));
  JsonObjectReader reader(longest, deepest_, arena);
  Table table(columns_, demands_columns_);
  for (size_t row = 0; row < lines.size(); ++row) {
    try {
      reader.read(lines[row], [&](std::string_view key) { return table.cell_for(key); });
      table.end_row();
    } catch (const DataError& error) {
      throw error.located("", static_cast<int64_t>(row));
    }
  }
  const auto memory = std::make_shared<Owners>();
  arena.hand_over(*memory);
  return table.finish(memory, workspace);
}

}  // namespace headrace
