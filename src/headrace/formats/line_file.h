#pragma once

#include <vector>

#include "headrace/formats/index_cache.h"
#include "headrace/formats/line_scan.h"

namespace headrace {

// The cache for files in one encoding, as in decode_text(). With `csv`, a line is a table's row.
struct LineCache {
  explicit LineCache(std::string text_encoding = {}, bool holds_tables = false);

  // For tables of another syntax. The two count together towards the cache's limit.
  LineCache with(const CsvSyntax& syntax) const;

  std::string encoding;
  bool is_for_tables;
  IndexCache entries;
};

// Random access to the lines of a text file: see decode_text(). A record is a line without its end,
// which is LF or CRLF, or CR in a file that has no LF. It need not be valid UTF-8.
class LineFile final : public RecordFile {
 public:
  // A blank line holds nothing but spaces, tabs and CRs. Indexes the file unless `cache` has.
  LineFile(FilePtr file, bool skip_blank_lines, const LineCache& cache = LineCache());

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override;
  void will_read(RecordNumbers numbers) const override;

  // An error that names the record's line as an editor counts it.
  DataError error_in(int64_t record, std::string_view cause) const;

  // The first record that begins on this line of an editor's, counted from 0, or later.
  int64_t first_from_line(int64_t line) const;

  // A table's row with line ends in its quotes.
  struct LongRow {
    int64_t row;
    int64_t inner_so_far;  // Such line ends, up to its end.
  };

  // Consecutive blank lines.
  struct BlankRun {
    int64_t filled_before;  // The lines before them that are not blank.
    int64_t blank_so_far;   // The blank lines up to their end.
  };

 private:
  int64_t line_of(int64_t record) const;
  int64_t editors_line(int64_t row) const;
  std::vector<int64_t> lines_of(RecordNumbers numbers) const;

  const IndexedFile lines_;
  std::vector<BlankRun> skipped_;
  std::string_view long_rows_;  // In the index's notes.
};

// Throws a DataError that says where a line stops being UTF-8, if it does.
void check_utf8(std::string_view line);

}  // namespace headrace
