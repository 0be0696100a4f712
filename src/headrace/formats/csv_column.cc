#include "headrace/formats/csv_column.h"

#include <cmath>
#include <limits>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/data/missing.h"
#include "headrace/formats/line_file.h"
#include "headrace/formats/text_stream.h"

namespace headrace {
namespace {

// Python's own numbers where they lose nothing; else NumPy's, so that batches keep the type.
Form form_of_cells(DType dtype) {
  return dtype == DType::kInt64 || dtype == DType::kFloat64 || dtype == DType::kBool
             ? Form::kHostScalar
             : Form::kScalar;
}

// Reads up to eight digits without a leading zero, or none as 0, with no branch on their number.
// The eight bytes before the cell's end must be there to read.
bool read_short_digits(std::string_view cell, uint64_t& value) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  static constexpr std::array<uint64_t, 9> kLeast = {0,     0,      10,      100,     1000,
                                                     10000, 100000, 1000000, 10000000};
  if (cell.size() > sizeof value) return false;
  const uint64_t kept = ~(UINT64_MAX >> 4 * cell.size() >> 4 * cell.size());
  const uint64_t digits = (load<uint64_t>(cell.end() - sizeof value) ^ '0' * kOnes) & kept;
  value = (digits * (10 << 8 | 1)) >> 8 & 0x00ff00ff00ff00ff;
  value = (value * (100 << 16 | 1)) >> 16 & 0x0000ffff0000ffff;
  value = (value * (uint64_t{10000} << 32 | 1)) >> 32;
  return (((digits + 0x76 * kOnes) | digits) & 0x80 * kOnes) == 0 && value >= kLeast[cell.size()];
}

template <class T>
std::optional<T> read_cell(std::string_view cell, char decimal_mark, bool is_inferred) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::string_view text = without_padding(cell);
    return !is_inferred && (text == "0" || text == "1") ? text == "1" : parse_flag(text);
  } else {
    const NumberText number(cell, decimal_mark);
    if (is_inferred && number.has_leading_zero) return std::nullopt;
    if constexpr (std::is_floating_point_v<T>) {
      const std::optional<double> value = number.as_double();
      if (!value || (is_inferred && !number.is_exact_in_double())) return std::nullopt;
      const auto rounded = static_cast<T>(*value);
      return std::isinf(rounded) == std::isinf(*value) ? std::optional(rounded) : std::nullopt;
    } else {
      const std::optional<uint64_t> magnitude = number.magnitude();
      const uint64_t most = number.is_negative ? -uint64_t(std::numeric_limits<T>::min())
                                               : uint64_t{std::numeric_limits<T>::max()};
      if (!magnitude || *magnitude > most) return std::nullopt;
      return static_cast<T>(number.is_negative ? -*magnitude : *magnitude);
    }
  }
}

template <class T>
constexpr uint64_t largest_short() {
  if constexpr (std::is_floating_point_v<T>) {
    return UINT64_MAX;
  } else {
    return std::numeric_limits<T>::max();
  }
}

std::string in_column(const CsvField& field, size_t place) {
  return concat("column ", place + 1, " (", quote(field.name), "): ");
}

}  // namespace

bool is_name_of(const CsvField& field, std::string_view cell) {
  if (cell.starts_with(kUtf8Mark)) cell.remove_prefix(kUtf8Mark.size());
  return without_padding(cell) == field.name;
}

CsvColumnBuilder::CsvColumnBuilder(const CsvField& field, const MissingMarks& missing, size_t rows,
                                   Workspace& workspace)
    : field_(field),
      missing_(missing),
      values_(field.dtype, form_of_cells(field.dtype), RowShapes(rows, {}), workspace),
      present_(rows),
      short_cells_(is_string(field.dtype) ? workspace.allocate(rows * sizeof(uint64_t)) : nullptr) {
}

void CsvColumnBuilder::append(const CellGrid& grid, size_t place, char decimal_mark) {
  const CellGrid::Cells cells = grid.column(place);
  if (is_string(field_.dtype)) {
    append_strings(cells, place, grid.is_ascii());
  } else {
    visit_numeric(field_.dtype, [&]<class T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        append_as<T>(cells, place, decimal_mark);
      } else if constexpr (std::is_same_v<T, Flag>) {
        append_as<bool>(cells, place, decimal_mark);
      } else {
        fail(ErrorKind::kValue, "a table's column cannot be read as ", dtype_name(field_.dtype));
      }
    });
  }
  rows_ += cells.rows;
}

template <class T>
void CsvColumnBuilder::append_as(CellGrid::Cells cells, size_t place, char decimal_mark) {
  T* values = values_.row_as<T>(rows_);
  uint8_t* present = &present_[rows_];
  const bool has_shortcut = !std::is_same_v<T, bool> && !missing_.has_digits();
  for (size_t row = 0; row < cells.rows; ++row) {
    const std::string_view cell = cells[row];
    if (uint64_t digits = 0; has_shortcut && read_short_digits(cell, digits) &&
                             digits <= largest_short<T>()) [[likely]] {
      values[row] = static_cast<T>(static_cast<int64_t>(digits));
      present[row] = static_cast<uint8_t>(!cell.empty());
      continue;
    }
    const std::optional<T> value = read_cell<T>(cell, decimal_mark, field_.is_inferred);
    const bool is_missing = (!value || !missing_.is_default()) && missing_.in_numbers(cell);
    if (!value && !is_missing) refuse(cell, row, place, decimal_mark);
    values[row] = is_missing ? T{} : *value;
    present[row] = static_cast<uint8_t>(!is_missing);
  }
}

void CsvColumnBuilder::append_strings(CellGrid::Cells cells, size_t place, bool is_ascii) {
  auto* values = values_.row_as<std::string_view>(rows_);
  uint8_t* present = &present_[rows_];
  // Short cells are put side by side, or each operator that walks down a column would pull all of
  // the text through the cache. The grid's margin makes a word readable at any cell.
  char* copy = short_cells_->data() + rows_ * sizeof(uint64_t);
  for (size_t row = 0; row < cells.rows; ++row, copy += sizeof(uint64_t)) {
    const std::string_view cell = cells[row];
    store(copy, load<uint64_t>(cell.data()));
    values[row] = {cell.size() <= sizeof(uint64_t) ? copy : cell.data(), cell.size()};
    present[row] = static_cast<uint8_t>(!cell.empty());
  }
  if (!missing_.is_default()) {
    for (size_t row = 0; row < cells.rows; ++row) {
      present[row] = static_cast<uint8_t>(!missing_.in_text(values[row]));
      if (present[row] == 0) values[row] = {};
    }
  }
  if (is_ascii || field_.dtype != DType::kStr) return;
  for (size_t row = 0; row < cells.rows; ++row) {
    try {
      check_utf8(values[row]);
    } catch (const DataError& error) {
      throw DataError(in_column(field_, place) + error.cause(), "", static_cast<int64_t>(row));
    }
  }
}

void CsvColumnBuilder::refuse(std::string_view cell, size_t row, size_t place,
                              char decimal_mark) const {
  std::string cause =
      concat(in_column(field_, place), quote(cell), " does not fit ", dtype_name(field_.dtype),
             field_.is_inferred ? ", the type of the column's other values; " : "; ");
  const auto is_decimal = [&](char mark) {
    const NumberText number(cell, mark);
    return number.sort == NumberText::Sort::kDecimal && !number.has_leading_zero;
  };
  const char other_mark = decimal_mark == '.' ? ',' : '.';
  const auto as_type = [&](const char* type) {
    return concat("pass dtypes={", quote(field_.name), ": ", type, "}");
  };
  if (is_name_of(field_, cell)) {
    cause += kLikeHeader;
  } else if (is_decimal(decimal_mark) && is_integer(field_.dtype)) {
    cause += as_type("float");
  } else if (is_decimal(other_mark) && !is_decimal(decimal_mark)) {
    cause += concat("if that is a decimal mark, pass decimal=", quote({&other_mark, 1}),
                    ", or else ", as_type("str"));
  } else {
    cause += as_type("str") + ", or list it in `missing` if it stands for no value";
  }
  throw DataError(cause, "", static_cast<int64_t>(row));
}

ColumnPtr CsvColumnBuilder::finish(const Owner& text) {
  if (is_string(field_.dtype)) values_.column().owners = {text, short_cells_};
  return with_presence(values_.finish(), std::move(present_));
}

}  // namespace headrace
