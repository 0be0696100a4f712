#include "headrace/formats/csv_cells.h"

#include <algorithm>
#include <cstring>

#include "headrace/base/bytes.h"
#include "headrace/formats/csv_kernels.h"

namespace headrace {
namespace {

// Copies the text of the quotation that `rest` begins within, and takes it off with its last quote.
char* copy_quotation(std::string_view& rest, char quote, char* free) {
  while (true) {
    const size_t end = rest.find(quote);
    if (end == std::string_view::npos) fail_data("a quotation is never closed");
    free = copy_bytes(free, rest.substr(0, end));
    rest.remove_prefix(end + 1);
    if (!rest.starts_with(quote)) return free;
    *free++ = quote;
    rest.remove_prefix(1);
  }
}

[[noreturn]] void refuse_cell_count(size_t cells, const CsvRowShape& shape) {
  const std::string counts = concat("the row has ", cells, cells == 1 ? " cell" : " cells",
                                    ", where the table has ", shape.width);
  if (cells < shape.width)
    fail_data(counts, "; if rows may leave out their last cells, pass pad_rows=True");
  fail_data(counts, "; a value with ", quote({&shape.syntax.delimiter, 1}),
            " in it must be in quotes, or else pass the right `delimiter`");
}

}  // namespace

void CellGrid::split(std::span<const std::string_view> rows, const CsvRowShape& shape, char* text) {
  text_ = text;
  width_ = shape.width;
  rows_ = rows.size();
  size_t room = 0;
  for (const std::string_view row : rows) room += room_for(row, shape);
  if (room > UINT32_MAX - kMargin) throw DataError("a row is limited to 4 GiB", "", 0);
  // Each cell takes a byte at least, so no row can claim more memory than this.
  starts_.resize(std::max(starts_.size(), std::min(room, rows_ * width_) + 2 * kMargin));
  starts_[0] = 0;
  if (split_plain(rows, shape.syntax)) return;
  for (size_t row = 0; row < rows_; ++row) {
    try {
      split_row(rows[row], shape, &starts_[row * width_]);
    } catch (const DataError& error) {
      throw error.located("", static_cast<int64_t>(row));
    }
  }
}

// Succeeds if no row has quotes or another number of cells. Sets `is_ascii_` in any case.
bool CellGrid::split_plain(std::span<const std::string_view> rows, const CsvSyntax& syntax) {
  char* free = text_;
  for (const std::string_view row : rows) {
    free = copy_bytes(free, row);
    *free++ = syntax.delimiter;
  }
  std::memset(free, 0, kMargin);
  const size_t cells = rows_ * width_;
  const DelimiterScan scan =
      find_delimiters({text_, free}, syntax.delimiter, syntax.quote, {&starts_[1], cells});
  is_ascii_ = scan.is_ascii;
  if (scan.has_quote || scan.count != cells || syntax.skips_spaces) return false;
  size_t end = 0;
  for (size_t row = 0; row < rows_; ++row) {
    if (starts_[(row + 1) * width_] != (end += rows[row].size() + 1)) return false;
  }
  return true;
}

void CellGrid::split_row(std::string_view row, const CsvRowShape& shape, uint32_t* starts) {
  const CsvSyntax& syntax = shape.syntax;
  const auto skip_spaces = [&] {
    while (row.starts_with(' ') && syntax.delimiter != ' ') row.remove_prefix(1);
  };
  char* free = text_ + starts[0];
  size_t cells = 0;
  const auto end_cell = [&] {
    *free++ = syntax.delimiter;
    if (++cells <= width_) starts[cells] = static_cast<uint32_t>(free - text_);
  };
  for (;; row.remove_prefix(1)) {
    if (syntax.skips_spaces) skip_spaces();
    if (syntax.quote && row.starts_with(*syntax.quote)) {
      row.remove_prefix(1);
      free = copy_quotation(row, *syntax.quote, free);
      skip_spaces();
      if (!row.empty() && row[0] != syntax.delimiter) {
        constexpr size_t kShown = 24;
        fail_data("column ", cells + 1, " goes on after its closing quote, with ",
                  quote(row.substr(0, kShown)),
                  "; double the quotes within a value, or pass quote=None if all quotes are text");
      }
    } else {
      for (; !row.empty() && row[0] != syntax.delimiter; row.remove_prefix(1)) *free++ = row[0];
    }
    end_cell();
    if (row.empty()) break;
  }
  if (cells > width_ || cells < shape.fewest_cells) refuse_cell_count(cells, shape);
  while (cells < width_) end_cell();
}

}  // namespace headrace
