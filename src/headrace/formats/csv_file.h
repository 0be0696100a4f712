#pragma once

#include "headrace/formats/line_file.h"

namespace headrace {

// Random access to a table's rows, as they are written: those from line `first_line` (counted from
// 0) on, but for blank lines, and for rows of nothing but delimiters at the file's end.
class CsvFile final : public RecordFile {
 public:
  CsvFile(FilePtr file, const CsvSyntax& syntax, int64_t first_line, const LineCache& cache);

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override;
  void will_read(RecordNumbers numbers) const override;

  // As in LineFile.
  DataError error_in(int64_t record, std::string_view cause) const;

 private:
  std::vector<int64_t> rows_of(RecordNumbers numbers) const;
  int64_t end_of_table(char delimiter) const;

  const LineFile rows_;
  const int64_t first_;
};

}  // namespace headrace
