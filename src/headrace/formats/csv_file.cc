#include "headrace/formats/csv_file.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "headrace/base/host.h"

namespace headrace {

CsvFile::CsvFile(FilePtr file, const CsvSyntax& syntax, int64_t first_line, const LineCache& cache)
    : rows_(std::move(file), true, cache), first_(rows_.first_from_line(first_line)) {
  const int64_t count = end_of_table(syntax.delimiter) - first_;
  set_size(count, count * rows_.mean_record_bytes());
}

// A spreadsheet saves every row that was ever touched, which may be a million.
int64_t CsvFile::end_of_table(char delimiter) const {
  constexpr int64_t kMostAtOnce = 4096;
  const std::string filler{delimiter, ' ', '\x1a'};  // The last is how DOS ends a file.
  int64_t end = rows_.count();
  for (int64_t step = 1; end > first_; step = std::min(2 * step, kMostAtOnce)) {
    check_stop();
    std::vector<int64_t> numbers(std::min(step, end - first_));
    std::iota(numbers.begin(), numbers.end(), end - std::ssize(numbers));
    std::vector<std::string_view> rows(numbers.size());
    Workspace workspace;
    Arena arena(workspace);
    rows_.read(numbers, rows, arena);
    for (; !rows.empty(); rows.pop_back(), --end) {
      if (rows.back().find_first_not_of(filler) != std::string_view::npos) return end;
    }
  }
  return end;
}

std::vector<int64_t> CsvFile::rows_of(RecordNumbers numbers) const {
  std::vector<int64_t> rows(numbers.size());
  std::ranges::transform(numbers, rows.begin(), [this](int64_t at) { return at + first_; });
  return rows;
}

void CsvFile::read(RecordNumbers numbers, std::span<std::string_view> records, Arena& arena) const {
  try {
    rows_.read(rows_of(numbers), records, arena);
  } catch (const DataError& error) {
    throw DataError(error.cause(), error.path(), error.record().value_or(first_) - first_);
  }
}

void CsvFile::will_read(RecordNumbers numbers) const { rows_.will_read(rows_of(numbers)); }

DataError CsvFile::error_in(int64_t record, std::string_view cause) const {
  const DataError error = rows_.error_in(record + first_, cause);
  return DataError(error.cause(), error.path(), record);
}

}  // namespace headrace
