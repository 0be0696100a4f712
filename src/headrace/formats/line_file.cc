#include "headrace/formats/line_file.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/base/host.h"
#include "headrace/formats/text_stream.h"
#include "headrace/io/storage.h"

// The notes of an index are a checksum for each line of a copy, then the runs of blank lines; and
// for a table, then its long rows and their number.
namespace headrace {
namespace {

using BlankRun = LineFile::BlankRun;
using LongRow = LineFile::LongRow;
using Checksum = uint32_t;

constexpr uint64_t kLongestEnd = 2;

// What counts towards the limit on a record.
uint64_t without_end(uint64_t size) { return size - std::min(size, kLongestEnd); }

Checksum checksum_of(std::string_view line) { return static_cast<Checksum>(content_hash(line)); }

std::string on_line(int64_t line, std::string_view cause) {
  return concat("line ", line + 1, ": ", cause);
}

// How many of 0..count pass a test that holds up to some point, and never after it.
template <class Number, class Test>
Number count_while(Number count, const Test& holds) {
  Number passed = 0;
  while (passed < count) {
    const Number middle = passed + (count - passed) / 2;
    holds(middle) ? passed = middle + 1 : count = middle;
  }
  return passed;
}

struct LineOptions {
  std::string encoding;
  std::optional<CsvSyntax> csv;
};

struct Layout {
  uint64_t start = 0;  // After any byte order mark.
  CsvSyntax syntax{'\0', std::nullopt, '\r'};
};

// Reads on until the first LF, which is nearly always in the first piece, or until the first line
// has proved longer than `longest`.
Layout find_layout(const File& file, const LineOptions& options, const Limits& limits,
                   uint64_t longest) {
  Layout layout;
  if (options.csv) layout.syntax = *options.csv;
  char& line_end = layout.syntax.line_end;
  uint64_t size = 0;
  bool has_cr = false;
  try {
    decode_text(file, limits, options.encoding, [&](std::string_view piece) {
      if (size == 0 && piece.starts_with(kUtf8Mark)) layout.start = kUtf8Mark.size();
      if (options.csv) return false;
      if (piece.find('\n') != std::string_view::npos) line_end = '\n';
      has_cr = has_cr || piece.find('\r') != std::string_view::npos;
      size += piece.size();
      return line_end != '\n' && (has_cr || without_end(size - layout.start) <= longest);
    });
  } catch (const DataError&) {
    // The scan meets it again, and knows the line.
  }
  return layout;
}

// Joins the pieces' lines, in order.
class IndexBuilder {
 public:
  IndexBuilder(uint64_t start, bool is_table) : size_(start), is_table_(is_table) {
    offsets_.push_back(start);
  }

  Quoting quoting() const { return quoting_; }

  // The line, as an editor counts them, on which the unfinished row begins.
  int64_t open_line() const {
    auto last = long_rows_.rbegin();
    if (last != long_rows_.rend() && last->row == lines()) ++last;
    return lines() + (last == long_rows_.rend() ? 0 : last->inner_so_far);
  }

  int64_t lines() const { return static_cast<int64_t>(offsets_.size() - 1); }
  uint64_t bytes() const {
    return lines() * sizeof(offsets_.low[0]) + blank_runs_.size() * sizeof(BlankRun) +
           long_rows_.size() * sizeof(LongRow);
  }

  void add(const PieceRows& piece) {
    for (const PieceRows::Inner inner : piece.inner) {
      const int64_t row = lines() + inner.row;
      if (long_rows_.empty() || long_rows_.back().row != row) long_rows_.push_back({row, 0});
      long_rows_.back().inner_so_far = inner_ends_ += inner.count;
    }
    quoting_ = piece.after;
    for (const PieceRows::End end : piece.ends)
      end_line(size_ + end.offset, std::exchange(open_line_is_blank_, true) && end.is_blank != 0);
    open_line_is_blank_ = open_line_is_blank_ && piece.rest_is_blank;
    size_ += piece.size;
  }

  Index finish(std::string checksums) {
    if (quoting_ == Quoting::kCloses) {
      fail_data(on_line(open_line(),
                        "a quotation in this row is never closed: the file is cut short, or else "
                        "its quotes are text and it needs quote=None"));
    }
    if (size_ > offsets_[lines()]) end_line(size_, open_line_is_blank_);
    offsets_.low.shrink_to_fit();
    for (const BlankRun& run : blank_runs_) append_fixed(checksums, run);
    for (const LongRow& row : long_rows_) append_fixed(checksums, row);
    if (is_table_) append_fixed<uint64_t>(checksums, long_rows_.size());
    checksums.shrink_to_fit();
    return {std::move(offsets_), std::move(checksums)};
  }

 private:
  void end_line(uint64_t offset, bool blank) {
    if (blank) {
      const int64_t filled = lines() - blank_lines_;
      if (blank_runs_.empty() || blank_runs_.back().filled_before != filled)
        blank_runs_.push_back({filled, 0});
      blank_runs_.back().blank_so_far = ++blank_lines_;
    }
    offsets_.push_back(offset);
  }

  uint64_t size_;
  const bool is_table_;
  Quoting quoting_ = Quoting::kOpens;
  std::vector<LongRow> long_rows_;
  int64_t inner_ends_ = 0;
  OffsetTable offsets_;
  std::vector<BlankRun> blank_runs_;
  int64_t blank_lines_ = 0;
  bool open_line_is_blank_ = true;
};

// Idle threads join in, so that one large file is indexed as quickly as many small ones.
Index scan_in_place(const File& file, const LineOptions& options) {
  constexpr uint64_t kPiece = uint64_t{256} << 10;
  constexpr uint64_t kRound = 256 * kPiece;
  const Layout layout = find_layout(file, options, Limits(), file.size());
  IndexBuilder index(layout.start, options.csv.has_value());
  std::vector<SpeculativeRows> pieces;
  for (uint64_t first = layout.start; first < file.size(); first += kRound) {
    const uint64_t bytes = std::min(kRound, file.size() - first);
    pieces.resize((bytes + kPiece - 1) / kPiece);
    const uint64_t shared = is_remote(file.path()) ? 0 : bytes;  // A remote file arrives in order.
    Workspace().parallel_for(pieces.size(), shared, [&](size_t begin, size_t end) {
      const Buffer buffer(kPiece);
      for (size_t i = begin; i < end; ++i) {
        check_stop();
        const Extent extent{first + i * kPiece, std::min(kPiece, bytes - i * kPiece)};
        read_into(file, extent, buffer.data());
        pieces[i].scan({buffer.data(), extent.size}, layout.syntax);
      }
    });
    for (const SpeculativeRows& piece : pieces) index.add(piece.given(index.quoting()));
  }
  return index.finish({});
}

// Text has no checksums of its own, so damage to the copy would otherwise go unseen.
Index scan_into_copy(const File& file, const LineOptions& options, const Limits& limits,
                     ByteSink sink) {
  const Layout layout = find_layout(file, options, limits, limits.record.bytes());
  // A few bytes of a compressed file can stand for millions of lines.
  const Limit index_limit("HEADRACE_MAX_INDEX_BYTES", uint64_t{1} << 30);
  IndexBuilder index(layout.start, options.csv.has_value());
  PieceRows lines;
  std::string checksums;
  std::string open_line;
  uint64_t to_skip = layout.start;
  const auto hold = [&](std::string_view part) {
    limits.record.check(without_end(open_line.size() + part.size()), "a record");
    open_line += part;
  };
  const auto take = [&](std::string_view piece) {
    sink(piece);
    piece.remove_prefix(std::exchange(to_skip, 0));
    lines.scan(piece, layout.syntax, index.quoting());
    size_t begin = 0;
    for (const PieceRows::End end : lines.ends) {
      const std::string_view line = piece.substr(begin, end.offset - begin);
      if (!open_line.empty()) hold(line);
      append_fixed(checksums, checksum_of(open_line.empty() ? line : open_line));
      open_line.clear();
      begin = end.offset;
    }
    index.add(lines);
    index_limit.check(index.bytes() + checksums.size(), "an index");
    hold(piece.substr(begin));
    return true;
  };
  try {
    decode_text(file, limits, options.encoding, take);
  } catch (const DataError& error) {
    if (!error.path().empty()) throw;
    fail_data(on_line(index.open_line(), error.cause()));
  }
  if (!open_line.empty()) append_fixed(checksums, checksum_of(open_line));
  return index.finish(std::move(checksums));
}

IndexedFormat line_format(const LineOptions& options) {
  std::string variant = options.encoding;
  if (const auto& csv = options.csv)
    variant += {'/', csv->delimiter, csv->quote.value_or('\0'), csv->line_end,
                csv->skips_spaces ? ' ' : '.'};
  return {
      options.csv ? "csv" : "lines",
      [options](const File& file) { return !options.encoding.empty() || is_encoded_text(file); },
      [options](const File& file) { return scan_in_place(file, options); },
      [options](const File& file, const Limits& limits, ByteSink sink) {
        return scan_into_copy(file, options, limits, sink);
      },
      variant};
}

}  // namespace

LineCache::LineCache(std::string text_encoding, bool holds_tables)
    : encoding(std::move(text_encoding)),
      is_for_tables(holds_tables),
      entries(line_format({encoding, holds_tables ? std::optional(CsvSyntax()) : std::nullopt})) {}

LineCache LineCache::with(const CsvSyntax& syntax) const {
  LineCache other = *this;
  other.entries = entries.with(line_format({encoding, syntax}));
  return other;
}

LineFile::LineFile(FilePtr file, bool skip_blank_lines, const LineCache& cache)
    : lines_(std::move(file), cache.entries) {
  std::string_view all_notes = lines_.notes();
  if (cache.is_for_tables) {
    const auto take_last = [&](uint64_t size) {
      if (size > all_notes.size()) fail_data("the index ends too early");
      all_notes.remove_suffix(size);
      return std::string_view(all_notes.end(), size);
    };
    long_rows_ = take_last(load<uint64_t>(take_last(sizeof(uint64_t)).data()) * sizeof(LongRow));
  }
  if (skip_blank_lines) {
    ByteReader notes(all_notes, "the index");
    notes.take(lines_.has_copy() ? lines_.count() * sizeof(Checksum) : 0);
    skipped_.reserve(notes.rest().size() / sizeof(BlankRun));
    while (!notes.done()) skipped_.push_back(notes.fixed<BlankRun>());
  }
  set_size(lines_.count() - (skipped_.empty() ? 0 : skipped_.back().blank_so_far), lines_.bytes());
}

int64_t LineFile::line_of(int64_t record) const {
  const auto after = std::ranges::upper_bound(skipped_, record, {}, &BlankRun::filled_before);
  return after == skipped_.begin() ? record : record + (after - 1)->blank_so_far;
}

int64_t LineFile::editors_line(int64_t row) const {
  const auto at = [this](size_t i) { return load<LongRow>(&long_rows_[i * sizeof(LongRow)]); };
  const size_t before =
      count_while(long_rows_.size() / sizeof(LongRow), [&](size_t i) { return at(i).row < row; });
  return before == 0 ? row : row + at(before - 1).inner_so_far;
}

int64_t LineFile::first_from_line(int64_t line) const {
  const int64_t first =
      count_while(count(), [&](int64_t record) { return editors_line(line_of(record)) < line; });
  if (first > 0) {
    const int64_t row = line_of(first - 1);
    if (editors_line(row + 1) > line) {
      throw DataError(
          on_line(editors_line(row),
                  "a quotation begins here, above the table's rows, and runs on into them"),
          lines_.name());
    }
  }
  return first;
}

std::vector<int64_t> LineFile::lines_of(RecordNumbers numbers) const {
  std::vector<int64_t> lines(numbers.size());
  std::ranges::transform(numbers, lines.begin(), [this](int64_t at) { return line_of(at); });
  return lines;
}

void LineFile::read(RecordNumbers numbers, std::span<std::string_view> records,
                    Arena& arena) const {
  const auto unwrap = [this](int64_t number, std::string_view line) {
    if (lines_.has_copy() &&
        checksum_of(line) != load<Checksum>(&lines_.notes()[number * sizeof(Checksum)])) {
      fail_data("checksum mismatch in the cache's copy of the line");
    }
    if (line.ends_with('\n')) line.remove_suffix(1);
    // CRLF that has been through a second conversion has two.
    while (line.ends_with('\r')) line.remove_suffix(1);
    return line;
  };
  const std::vector<int64_t> lines = lines_of(numbers);
  try {
    lines_.read(lines, records, arena, kLongestEnd, unwrap);
  } catch (const DataError& error) {
    const auto failed = std::ranges::find(lines, error.record()) - lines.begin();
    throw error_in(numbers[failed], error.cause());
  }
}

void LineFile::will_read(RecordNumbers numbers) const { lines_.will_read(lines_of(numbers)); }

DataError LineFile::error_in(int64_t record, std::string_view cause) const {
  return DataError(on_line(editors_line(line_of(record)), cause), lines_.name(), record);
}

void check_utf8(std::string_view line) {
  if (is_utf8(line)) return;
  size_t at = 0;
  for (size_t size = 0; at < line.size(); at += size) {
    size = std::max(1, std::countl_one(static_cast<uint8_t>(line[at])));
    if (!is_utf8(line.substr(at, size))) break;
  }
  constexpr size_t kShown = 24;
  fail_data("the text is not UTF-8 from byte ", at + 1, " on, ", quote(line.substr(at, kShown)),
            "; pass the file's `encoding`, such as \"cp1252\" for Windows, or save it as UTF-8");
}

}  // namespace headrace
