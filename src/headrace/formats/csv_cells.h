#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "headrace/formats/line_scan.h"

namespace headrace {

// How the rows of a file are cut into cells.
struct CsvRowShape {
  CsvSyntax syntax;
  size_t width = 1;         // The cells of a row.
  size_t fewest_cells = 1;  // A shorter row is refused, and others get empty cells up to `width`.

  bool operator==(const CsvRowShape&) const = default;
};

// The cells of some rows without their quotes, back to back with one byte between them.
class CellGrid {
 public:
  // So many bytes before the first cell and after the last must be there to read.
  static constexpr size_t kMargin = 64;

  // What a row takes at most.
  static size_t room_for(std::string_view row, const CsvRowShape& shape) {
    return row.size() + 1 + shape.width - shape.fewest_cells;
  }

  // Writes the cells to `text`. The `record` of a DataError is its row's index.
  void split(std::span<const std::string_view> rows, const CsvRowShape& shape, char* text);

  // One column's cells.
  struct Cells {
    std::string_view operator[](size_t row) const {
      const uint32_t* bounds = starts + row * width;
      return {text + bounds[0], bounds[1] - bounds[0] - size_t{1}};
    }

    const char* text;
    const uint32_t* starts;
    size_t width;
    size_t rows;
  };

  Cells column(size_t place) const { return {text_, starts_.data() + place, width_, rows_}; }
  size_t bytes() const { return starts_[rows_ * width_]; }
  bool is_ascii() const { return is_ascii_; }

 private:
  bool split_plain(std::span<const std::string_view> rows, const CsvSyntax& syntax);
  void split_row(std::string_view row, const CsvRowShape& shape, uint32_t* starts);

  char* text_ = nullptr;
  std::vector<uint32_t> starts_;  // Of each cell, then of what would follow.
  size_t width_ = 0;
  size_t rows_ = 0;
  bool is_ascii_ = false;
};

}  // namespace headrace
