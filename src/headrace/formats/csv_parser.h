#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/data/column.h"
#include "headrace/formats/csv_cells.h"
#include "headrace/formats/csv_values.h"

namespace headrace {

// Where the columns of a table lie in one file, and how they are written.
struct CsvLayout {
  CsvRowShape shape;
  char decimal_mark = '.';
  std::vector<size_t> places;   // For each field, its cell in a row.
  std::vector<size_t> unnamed;  // The cells that belong to no column, and so must be empty.

  bool operator==(const CsvLayout&) const = default;
};

struct CsvField {
  std::string name;
  DType dtype = DType::kStr;
  bool is_inferred = true;  // If so, a value that the type would alter does not fit.
};

// Turns the rows of tables into dicts.
class CsvParser {
 public:
  CsvParser(std::vector<CsvField> fields, MissingMarks missing);

  const std::vector<CsvField>& fields() const { return fields_; }

  // `layouts` has an entry for each row, and `wanted` holds indices of fields. There must be at
  // least one row. The `record` of a DataError is its row's index.
  ColumnPtr parse(std::span<const std::string_view> rows, std::span<const CsvLayout* const> layouts,
                  std::span<const size_t> wanted, Workspace& workspace) const;

  // Hears of the cell that has shown a field to be text.
  using OnText = FunctionRef<void(size_t field, size_t row, std::string_view cell)>;

  // Adds what the rows show to each field's evidence. Rows that cannot be read show nothing.
  void observe(std::span<const std::string_view> rows, const CsvLayout& layout,
               std::span<TypeEvidence> evidence, OnText on_text) const;

 private:
  bool repeats_header(const CellGrid& grid, size_t row, const CsvLayout& layout) const;

  std::vector<CsvField> fields_;
  MissingMarks missing_;
};

}  // namespace headrace
