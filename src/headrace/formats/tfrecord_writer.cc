#include "headrace/formats/tfrecord_writer.h"

#define ZLIB_CONST
#include <zlib.h>

#include <new>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/ordered_batches.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/io/output_file.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kDeflateWindow = size_t{1} << MAX_WBITS;

const Bytef* zlib_bytes(std::string_view bytes) {
  return reinterpret_cast<const Bytef*>(bytes.data());
}

// A piece of a raw deflate stream that follows `before`. It ends on a byte, so pieces can be made
// apart and joined.
std::string deflate_piece(std::string_view before, std::string_view plain, bool last) {
  constexpr size_t kFlushBytes = 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> ender(&stream, deflateEnd);
  if (!before.empty()) deflateSetDictionary(&stream, zlib_bytes(before), before.size());
  std::string piece(deflateBound(&stream, plain.size()) + kFlushBytes, '\0');
  stream.next_in = zlib_bytes(plain);
  stream.avail_in = plain.size();
  stream.next_out = reinterpret_cast<Bytef*>(piece.data());
  stream.avail_out = piece.size();
  const int status = deflate(&stream, last ? Z_FINISH : Z_SYNC_FLUSH);
  if (status != (last ? Z_STREAM_END : Z_OK) || stream.avail_out == 0)
    fail(ErrorKind::kRuntime, "zlib failed to compress ", plain.size(), " bytes");
  piece.resize(stream.total_out);
  return piece;
}

// One gzip member or zlib stream, compressed on the thread pool.
class DeflatedOutput {
 public:
  DeflatedOutput(OutputFile& file, std::string name, ZlibContainer container)
      : file_(file),
        is_gzip_(container == ZlibContainer::kGzip),
        checksum_(is_gzip_ ? 0 : 1),
        batches_(std::move(name)) {
    file_.write(is_gzip_ ? "\x1f\x8b\x08\0\0\0\0\0\0\x03"sv : "\x78\x9c"sv);
  }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, OrderedBatches::kBatchBytes - pending_.size());
      pending_ += part;
      bytes.remove_prefix(part.size());
      if (pending_.size() == OrderedBatches::kBatchBytes) hand_over_pending(false);
    }
  }

  void finish() {
    hand_over_pending(true);
    batches_.finish();
    std::string trailer;
    append_fixed(trailer, is_gzip_ ? checksum_ : __builtin_bswap32(checksum_));
    if (is_gzip_) append_fixed(trailer, static_cast<uint32_t>(size_));
    file_.write(trailer);
  }

 private:
  class Piece final : public OrderedBatches::Batch {
   public:
    Piece(DeflatedOutput& output, bool last)
        : output_(output),
          is_gzip_(output.is_gzip_),
          last_(last),
          before_(std::move(output.before_)),
          plain_(std::exchange(output.pending_, {})) {
      output.before_ = plain_.substr(plain_.size() - std::min(plain_.size(), kDeflateWindow));
    }

    void encode() override {
      deflated_ = deflate_piece(before_, plain_, last_);
      checksum_ = is_gzip_ ? crc32_z(0, zlib_bytes(plain_), plain_.size())
                           : adler32_z(1, zlib_bytes(plain_), plain_.size());
    }

    void write() override {
      output_.file_.write(deflated_);
      output_.checksum_ = (is_gzip_ ? crc32_combine : adler32_combine)(
          output_.checksum_, checksum_, static_cast<z_off_t>(plain_.size()));
      output_.size_ += plain_.size();
    }

   private:
    DeflatedOutput& output_;
    const bool is_gzip_;
    const bool last_;
    const std::string before_;
    const std::string plain_;
    std::string deflated_;
    uLong checksum_ = 0;
  };

  void hand_over_pending(bool last) {
    batches_.add(std::make_unique<Piece>(*this, last), OrderedBatches::kBatchBytes);
  }

  OutputFile& file_;
  const bool is_gzip_;
  uint32_t checksum_;
  uint64_t size_ = 0;
  std::string before_;
  std::string pending_;
  OrderedBatches batches_;
};

class TfRecordWriter final : public RecordWriter {
 public:
  TfRecordWriter(FilePath path, std::optional<ZlibContainer> compression) : file_(path) {
    if (compression) deflated_.emplace(file_, std::move(path.name), *compression);
  }

  void write(std::string_view record) override {
    const auto header = tfrecord::frame_header(record.size());
    pending_.append(header.data(), header.size());
    pending_ += record;
    append_fixed(pending_, masked_crc32c(record));
    if (pending_.size() >= OrderedBatches::kBatchBytes) write_pending();
  }

  void close() override {
    const HostReleased released;
    write_pending();
    if (deflated_) deflated_->finish();
    file_.publish();
  }

 private:
  void write_pending() {
    const HostReleased released;
    deflated_ ? deflated_->write(pending_) : file_.write(pending_);
    pending_.clear();
  }

  OutputFile file_;
  std::optional<DeflatedOutput> deflated_;
  std::string pending_;
};

}  // namespace

std::unique_ptr<RecordWriter> make_tfrecord_writer(FilePath path,
                                                   std::optional<ZlibContainer> compression) {
  return std::make_unique<TfRecordWriter>(std::move(path), compression);
}

}  // namespace headrace
