#include "headrace/formats/csv_parser.h"

#include <algorithm>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/csv_column.h"

namespace headrace {
namespace {

// Each column is a pass over the rows' text and offsets, so these should stay in the first cache.
constexpr size_t kTileBytes = size_t{16} << 10;

// How many rows go into the tile that begins with the first.
size_t tile_rows(std::span<const std::string_view> rows, const CsvRowShape& shape) {
  size_t count = 1;
  size_t bytes = CellGrid::room_for(rows[0], shape);
  while (count < rows.size() && (bytes += CellGrid::room_for(rows[count], shape)) <= kTileBytes)
    ++count;
  return count;
}

void check_unnamed(const CellGrid& grid, const CsvLayout& layout) {
  for (const size_t place : layout.unnamed) {
    const CellGrid::Cells cells = grid.column(place);
    for (size_t row = 0; row < cells.rows; ++row) {
      if (without_padding(cells[row]).empty()) continue;
      throw DataError(concat("column ", place + 1, " has no name, but holds ", quote(cells[row]),
                             "; name it in the header, or pass `names` and header=True"),
                      "", static_cast<int64_t>(row));
    }
  }
}

}  // namespace

CsvParser::CsvParser(std::vector<CsvField> fields, MissingMarks missing)
    : fields_(std::move(fields)), missing_(std::move(missing)) {}

ColumnPtr CsvParser::parse(std::span<const std::string_view> rows,
                           std::span<const CsvLayout* const> layouts,
                           std::span<const size_t> wanted, Workspace& workspace) const {
  const bool keeps_text =
      std::ranges::any_of(wanted, [this](size_t field) { return is_string(fields_[field].dtype); });
  // Numbers refuse a header by themselves, and one word may well equal its column's name.
  const bool seeks_header = fields_.size() > 1 && std::ranges::all_of(wanted, [this](size_t field) {
                              return is_string(fields_[field].dtype);
                            });
  size_t total = 0;
  size_t largest = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    const size_t room = CellGrid::room_for(rows[row], layouts[row]->shape);
    total += room;
    largest = std::max(largest, room);
  }
  const size_t room = keeps_text ? total : std::min(total, std::max(largest, kTileBytes));
  const BufferPtr text = workspace.allocate(room + 2 * CellGrid::kMargin);
  char* free = std::fill_n(text->data(), CellGrid::kMargin, 0);

  std::vector<CsvColumnBuilder> columns;
  columns.reserve(wanted.size());
  for (const size_t field : wanted)
    columns.emplace_back(fields_[field], missing_, rows.size(), workspace);
  CellGrid grid;
  for (size_t first = 0, count = 0; first < rows.size(); first += count) {
    const CsvLayout& layout = *layouts[first];
    const auto alike = layouts.subspan(first, tile_rows(rows.subspan(first), layout.shape));
    count =
        std::ranges::find_if(alike, [&](const auto* at) { return at != &layout; }) - alike.begin();
    try {
      grid.split(rows.subspan(first, count), layout.shape, free);
      check_unnamed(grid, layout);
      for (size_t row = 0; seeks_header && row < count; ++row) {
        if (repeats_header(grid, row, layout))
          throw DataError(std::string(kLikeHeader), "", static_cast<int64_t>(row));
      }
      for (size_t i = 0; i < wanted.size(); ++i)
        columns[i].append(grid, layout.places[wanted[i]], layout.decimal_mark);
    } catch (const DataError& error) {
      throw DataError(error.cause(), "", error.record().value_or(0) + static_cast<int64_t>(first));
    }
    if (keeps_text) free += grid.bytes();
  }
  const auto dicts = std::make_shared<DictColumn>(rows.size());
  dicts->fields.reserve(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i)
    dicts->fields.push_back({fields_[wanted[i]].name, columns[i].finish(text)});
  return dicts;
}

// Files that were joined end to end have such rows.
bool CsvParser::repeats_header(const CellGrid& grid, size_t row, const CsvLayout& layout) const {
  for (size_t field = 0; field < fields_.size(); ++field) {
    if (!is_name_of(fields_[field], grid.column(layout.places[field])[row])) return false;
  }
  return true;
}

void CsvParser::observe(std::span<const std::string_view> rows, const CsvLayout& layout,
                        std::span<TypeEvidence> evidence, OnText on_text) const {
  const std::string_view* const first = rows.data();
  CellGrid grid;
  std::string text;
  const auto observe_tile = [&](std::span<const std::string_view> tile) {
    const size_t room = std::max(kTileBytes, CellGrid::room_for(tile[0], layout.shape));
    text.resize(room + 2 * CellGrid::kMargin);
    try {
      grid.split(tile, layout.shape, &text[CellGrid::kMargin]);
    } catch (const DataError&) {
      return false;
    }
    for (size_t row = 0; row < tile.size(); ++row) {
      if (repeats_header(grid, row, layout)) continue;
      for (size_t field = 0; field < fields_.size(); ++field) {
        if (!fields_[field].is_inferred || evidence[field].is_settled()) continue;
        const std::string_view cell = grid.column(layout.places[field])[row];
        evidence[field].add(cell, layout.decimal_mark, missing_);
        if (evidence[field].is_settled()) on_text(field, &tile[row] - first, cell);
      }
    }
    return true;
  };
  while (!rows.empty()) {
    check_stop();
    const auto tile = rows.first(tile_rows(rows, layout.shape));
    if (!observe_tile(tile)) {
      for (const std::string_view& row : tile) observe_tile({&row, 1});
    }
    rows = rows.subspan(tile.size());
  }
}

}  // namespace headrace
