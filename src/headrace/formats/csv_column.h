#pragma once

#include "headrace/formats/csv_parser.h"

namespace headrace {

inline constexpr std::string_view kLikeHeader =
    "the row looks like a header: remove it, or pass header=True if it is the first";

// Whether the cell is the field's in a header.
bool is_name_of(const CsvField& field, std::string_view cell);

// Reads the cells of one field into a column, a grid at a time.
class CsvColumnBuilder {
 public:
  CsvColumnBuilder(const CsvField& field, const MissingMarks& missing, size_t rows,
                   Workspace& workspace);

  // The `record` of a DataError is its row in the grid.
  void append(const CellGrid& grid, size_t place, char decimal_mark);

  // `text` holds the cells of all the grids, if the field is of strings.
  ColumnPtr finish(const Owner& text);

 private:
  template <class T>
  void append_as(CellGrid::Cells cells, size_t place, char decimal_mark);
  void append_strings(CellGrid::Cells cells, size_t place, bool is_ascii);
  [[noreturn]] void refuse(std::string_view cell, size_t row, size_t place,
                           char decimal_mark) const;

  const CsvField& field_;
  const MissingMarks& missing_;
  ArrayBuilder values_;
  std::vector<uint8_t> present_;
  BufferPtr short_cells_;  // Of strings: a word for each row.
  size_t rows_ = 0;
};

}  // namespace headrace
