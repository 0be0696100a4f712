#include "headrace/formats/line_file.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/base/host.h"
#include "headrace/formats/text_stream.h"
#include "headrace/io/storage.h"

// The notes of an index are a checksum for each line of a copy, then the runs of blank lines.
namespace headrace {
namespace {

using BlankRun = LineFile::BlankRun;
using Checksum = uint32_t;

constexpr uint64_t kLongestEnd = 2;

// What counts towards the limit on a record.
uint64_t without_end(uint64_t size) { return size - std::min(size, kLongestEnd); }

Checksum checksum_of(std::string_view line) { return static_cast<Checksum>(content_hash(line)); }

bool is_blank(std::string_view text) {
  return std::ranges::all_of(text, [](char at) { return at == ' ' || at == '\t' || at == '\r'; });
}

std::string on_line(int64_t line, std::string_view cause) {
  return concat("line ", line + 1, ": ", cause);
}

struct Layout {
  uint64_t start = 0;  // After any byte order mark.
  char line_end = '\r';
};

// Reads on until the first LF, which is nearly always in the first piece, or until the first line
// has proved longer than `longest`.
Layout find_layout(const File& file, const Limits& limits, uint64_t longest) {
  Layout layout;
  uint64_t size = 0;
  bool has_cr = false;
  try {
    decode_text(file, limits, [&](std::string_view piece) {
      if (size == 0 && piece.starts_with(kUtf8Mark)) layout.start = kUtf8Mark.size();
      if (piece.find('\n') != std::string_view::npos) layout.line_end = '\n';
      has_cr = has_cr || piece.find('\r') != std::string_view::npos;
      size += piece.size();
      return layout.line_end != '\n' && (has_cr || without_end(size - layout.start) <= longest);
    });
  } catch (const DataError&) {
    // The scan meets it again, and knows the line.
  }
  return layout;
}

// The lines that end in one piece of text.
struct PieceLines {
  struct End {
    uint32_t offset : 31;   // Just after the line.
    uint32_t is_blank : 1;  // As far as it lies in this piece.
  };

  void scan(std::string_view piece, char line_end) {
    ends.clear();
    size_t begin = 0;
    for (size_t end = 0; (end = piece.find(line_end, begin)) != std::string_view::npos;
         begin = end + 1) {
      ends.push_back({static_cast<uint32_t>(end + 1), is_blank({&piece[begin], end - begin})});
    }
    size = piece.size();
    rest_is_blank = is_blank(piece.substr(begin));
  }

  std::vector<End> ends;
  size_t size = 0;
  bool rest_is_blank = true;
};

// Joins the pieces' lines, in order.
class IndexBuilder {
 public:
  explicit IndexBuilder(uint64_t start) : size_(start) { offsets_.push_back(start); }

  int64_t lines() const { return static_cast<int64_t>(offsets_.size() - 1); }
  uint64_t bytes() const {
    return lines() * sizeof(offsets_.low[0]) + blank_runs_.size() * sizeof(BlankRun);
  }

  void add(const PieceLines& piece) {
    for (const PieceLines::End end : piece.ends)
      end_line(size_ + end.offset, std::exchange(open_line_is_blank_, true) && end.is_blank != 0);
    open_line_is_blank_ = open_line_is_blank_ && piece.rest_is_blank;
    size_ += piece.size;
  }

  Index finish(std::string checksums) {
    if (size_ > offsets_[lines()]) end_line(size_, open_line_is_blank_);
    offsets_.low.shrink_to_fit();
    for (const BlankRun& run : blank_runs_) append_fixed(checksums, run);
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
  OffsetTable offsets_;
  std::vector<BlankRun> blank_runs_;
  int64_t blank_lines_ = 0;
  bool open_line_is_blank_ = true;
};

// Idle threads join in, so that one large file is indexed as quickly as many small ones.
Index scan_in_place(const File& file) {
  constexpr uint64_t kPiece = uint64_t{256} << 10;
  constexpr uint64_t kRound = 256 * kPiece;
  const Layout layout = find_layout(file, Limits(), file.size());
  IndexBuilder index(layout.start);
  std::vector<PieceLines> pieces;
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
        pieces[i].scan({buffer.data(), extent.size}, layout.line_end);
      }
    });
    for (const PieceLines& piece : pieces) index.add(piece);
  }
  return index.finish({});
}

// Text has no checksums of its own, so damage to the copy would otherwise go unseen.
Index scan_into_copy(const File& file, const Limits& limits, ByteSink sink) {
  const Layout layout = find_layout(file, limits, limits.record.bytes());
  // A few bytes of a compressed file can stand for millions of lines.
  const Limit index_limit("HEADRACE_MAX_INDEX_BYTES", uint64_t{1} << 30);
  IndexBuilder index(layout.start);
  PieceLines lines;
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
    lines.scan(piece, layout.line_end);
    size_t begin = 0;
    for (const PieceLines::End end : lines.ends) {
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
    decode_text(file, limits, take);
  } catch (const DataError& error) {
    if (!error.path().empty()) throw;
    fail_data(on_line(index.lines(), error.cause()));
  }
  if (!open_line.empty()) append_fixed(checksums, checksum_of(open_line));
  return index.finish(std::move(checksums));
}

constexpr IndexedFormat kLines{"lines", is_encoded_text, scan_in_place, scan_into_copy};

}  // namespace

IndexCache line_cache() { return IndexCache(kLines); }

LineFile::LineFile(FilePtr file, bool skip_blank_lines, IndexCache cache)
    : lines_(std::move(file), std::move(cache)) {
  if (skip_blank_lines) {
    ByteReader notes(lines_.notes(), "the index");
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
  return DataError(on_line(line_of(record), cause), lines_.name(), record);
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
            "; if the file is in another encoding, save it as UTF-8");
}

}  // namespace headrace
