#pragma once

#include <vector>

#include "headrace/formats/index_cache.h"

namespace headrace {

IndexCache line_cache();

// Random access to the lines of a text file: see decode_text(). A record is a line without its end,
// which is LF or CRLF, or CR in a file that has no LF. It need not be valid UTF-8.
class LineFile final : public RecordFile {
 public:
  // A blank line holds nothing but spaces, tabs and CRs. Indexes the file unless `cache` has.
  LineFile(FilePtr file, bool skip_blank_lines, IndexCache cache = line_cache());

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override;
  void will_read(RecordNumbers numbers) const override;

  // An error that names the record's line as an editor counts it.
  DataError error_in(int64_t record, std::string_view cause) const;

  // Consecutive blank lines.
  struct BlankRun {
    int64_t filled_before;  // The lines before them that are not blank.
    int64_t blank_so_far;   // The blank lines up to their end.
  };

 private:
  int64_t line_of(int64_t record) const;
  std::vector<int64_t> lines_of(RecordNumbers numbers) const;

  const IndexedFile lines_;
  std::vector<BlankRun> skipped_;
};

// Throws a DataError that says where a line stops being UTF-8, if it does.
void check_utf8(std::string_view line);

}  // namespace headrace
