#include "headrace/formats/tfrecord_scan.h"

#include <string>

#include "headrace/base/host.h"
#include "headrace/formats/riegeli.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/formats/zlib_stream.h"

namespace headrace::tfrecord {
namespace {

// Finds the records in a stream that arrives in pieces.
class Scanner {
 public:
  explicit Scanner(const Limit* record_limit) : record_limit_(record_limit) {}

  // The next byte that matters; those before it may be left out.
  uint64_t wanted() const { return next_frame_ + header_.size(); }

  void feed(uint64_t offset, std::string_view piece) {
    while (wanted() - offset < piece.size()) {
      std::string_view header = piece.substr(wanted() - offset, kHeaderSize - header_.size());
      if (header.size() < kHeaderSize) {
        header = header_ += header;
        if (header.size() < kHeaderSize) return;
      }
      add_frame(header);
      header_.clear();
    }
  }

  OffsetTable finish(uint64_t size) {
    if (next_frame_ != size) {
      throw DataError("the file is cut short in the middle of this record", "", record_at(size));
    }
    offsets_.push_back(size);
    offsets_.low.shrink_to_fit();
    return std::move(offsets_);
  }

  // The record that holds `offset`, which is where the stream has got to.
  int64_t record_at(uint64_t offset) const { return frames() - (next_frame_ > offset ? 1 : 0); }

  uint64_t last_frame_size() const { return last_frame_size_; }

 private:
  int64_t frames() const { return static_cast<int64_t>(offsets_.size()); }

  void add_frame(std::string_view header) {
    constexpr uint64_t kBeyondAnyFile = uint64_t{1} << 60;
    const std::optional<uint64_t> length = frame_length(header);
    try {
      if (!length) fail_data("checksum mismatch in the record's length");
      if (record_limit_ != nullptr) record_limit_->check(*length, "a record");
    } catch (const DataError& error) {
      throw error.located("", frames());
    }
    offsets_.push_back(next_frame_);
    last_frame_size_ = std::min(*length, kBeyondAnyFile) + kFrameOverhead;
    next_frame_ += last_frame_size_;
  }

  const Limit* record_limit_;
  OffsetTable offsets_;
  uint64_t last_frame_size_ = 0;
  uint64_t next_frame_ = 0;
  std::string header_;  // The part of the next header that earlier pieces held.
};

}  // namespace

bool is_compressed(const File& file) {
  const std::string start = read_string(file, {0, std::min(file.size(), riegeli::kSignatureSize)});
  // A plain file's first length can look like a magic number, so its checksum is asked first.
  if (start.empty() || frame_length(start)) return false;
  if (starts_like_zlib_or_gzip(start)) return true;
  throw DataError(riegeli::has_signature(start)
                      ? "not a TFRecord file; it looks like an ArrayRecord file"
                      : "not a TFRecord file, or one that is damaged or cut in its first record",
                  file.name(), 0);
}

OffsetTable scan_plain(const File& file) {
  constexpr uint64_t kPiece = uint64_t{256} << 10;
  constexpr uint64_t kLargeFrame = kPiece / 8;  // From here on, skipping beats reading through.
  Scanner scanner(nullptr);
  const Buffer piece(kPiece);
  while (scanner.wanted() < file.size()) {
    check_stop();
    const uint64_t offset = scanner.wanted();
    const bool skip = scanner.last_frame_size() > kLargeFrame;
    const uint64_t size = std::min(skip ? kHeaderSize : kPiece, file.size() - offset);
    read_into(file, {offset, size}, piece.data());
    scanner.feed(offset, {piece.data(), size});
  }
  return scanner.finish(file.size());
}

OffsetTable scan_compressed(const File& file, const Limits& limits,
                            FunctionRef<void(std::string_view)> sink) {
  Scanner scanner(&limits.record);
  uint64_t size = 0;
  try {
    inflate_file(file, [&](std::string_view piece) {
      check_stop();
      scanner.feed(size, piece);
      size += piece.size();
      sink(piece);
    });
  } catch (const DataError& error) {
    throw error.located(file.name(), scanner.record_at(size));
  }
  return scanner.finish(size);
}

}  // namespace headrace::tfrecord
