#include "headrace/formats/text_stream.h"

#include <iconv.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <new>
#include <optional>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/riegeli.h"
#include "headrace/formats/tfrecord_frame.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kTextPiece = size_t{256} << 10;
constexpr size_t kTellingBytes = 512;  // Enough of a start to know any format by.

bool starts_like_gzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

bool starts_like_zstd(std::string_view start) {
  if (start.size() < sizeof(uint32_t)) return false;
  const auto magic = load<uint32_t>(start.data());
  return magic == ZSTD_MAGICNUMBER ||
         (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

// Null for UTF-8.
const char* marked_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  return start.starts_with("\xfe\xff") ? "UTF-16BE" : nullptr;
}

// Such a file is often valid UTF-8 as well, with a NUL beside each letter.
bool is_unmarked_utf16(std::string_view start) {
  constexpr size_t kFewestLetters = 4;
  for (const std::string_view newline : {"\n\0"sv, "\0\n"sv}) {
    const size_t high = newline.find('\0');
    size_t letters = 0;
    size_t lines = 0;
    for (size_t at = 0; at + 1 < start.size(); at += 2) {
      letters += start[at + high] == '\0' && start[at + 1 - high] != '\0' ? 1 : 0;
      lines += start.substr(at, 2) == newline ? 1 : 0;
    }
    const bool mostly = letters >= kFewestLetters && letters * 8 >= start.size() * 3;
    if (mostly || lines >= kFewestLetters) return true;
  }
  return false;
}

// Pieces of these would pass for lines of text.
const char* other_format(std::string_view start) {
  constexpr size_t kTarMagicAt = 257;
  const std::string_view in_tar = start.substr(std::min(kTarMagicAt, start.size()));
  if (riegeli::has_signature(start)) return "an ArrayRecord file";
  if (tfrecord::frame_length(start)) return "a TFRecord file";
  if (start.starts_with("PAR1\x15")) return "a Parquet file";
  if (start.starts_with("PK\3\4")) return "a zip archive";
  if (in_tar.starts_with("ustar\0"sv) || in_tar.starts_with("ustar  \0"sv)) return "a tar archive";
  if (start.starts_with("\3757zXZ\0"sv)) return "an xz file";
  if (start.starts_with("\x04\x22\x4d\x18")) return "an LZ4 file";
  if (start.starts_with("BZh") && start.find("1AY&SY") == 4) return "a bzip2 file";
  return starts_like_gzip(start) || starts_like_zstd(start) ? "a file compressed twice" : nullptr;
}

void refuse_other_formats(const File& file, std::string_view start, bool knows_encoding = false) {
  if (const char* format = other_format(start)) {
    throw DataError(concat("not text, plain or in gzip or zstd; it looks like ", format),
                    file.name());
  }
  if (!knows_encoding && marked_encoding(start) == nullptr && is_unmarked_utf16(start)) {
    throw DataError(
        "the text looks like UTF-16, but has no byte order mark; pass encoding=\"utf-16-le\" or "
        "\"utf-16-be\", or save it as UTF-8",
        file.name());
  }
}

std::string start_of(const File& file) {
  return read_string(file, {0, std::min<uint64_t>(file.size(), kTellingBytes)});
}

// Decompresses every frame of a file, as Inflater does for gzip.
class ZstdReader {
 public:
  ZstdReader(const File& file, const Limit& window_limit)
      : file_(file), context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
    if (!context_) throw std::bad_alloc();
    const ZSTD_bounds bounds = ZSTD_dParam_getBounds(ZSTD_d_windowLogMax);
    const int allowed = static_cast<int>(std::bit_width(window_limit.bytes())) - 1;
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax,
                           std::clamp(allowed, bounds.lowerBound, bounds.upperBound));
  }

  size_t read(char* target, size_t size) {  // NOLINT(readability-non-const-parameter)
    ZSTD_outBuffer output{target, size, 0};
    while (output.pos == 0) {
      check_stop();
      if (input_.pos == input_.size && offset_ < file_.size()) {
        input_ = {buffer_.data(), std::min<uint64_t>(kTextPiece, file_.size() - offset_), 0};
        read_into(file_, {offset_, input_.size}, buffer_.data());
        offset_ += input_.size;
      }
      const bool is_drained = input_.pos == input_.size;
      if (is_drained && status_ == 0) break;
      status_ = ZSTD_decompressStream(context_.get(), &output, &input_);
      if (ZSTD_isError(status_) != 0) fail_with_status();
      if (is_drained && output.pos == 0 && status_ != 0)
        fail_data("the compressed file is cut short");
    }
    return output.pos;
  }

 private:
  [[noreturn]] void fail_with_status() const {
    const ZSTD_ErrorCode code = ZSTD_getErrorCode(status_);
    if (code == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (code == ZSTD_error_frameParameter_windowTooLarge)
      fail_data("the zstd window is over 2 GiB, or over HEADRACE_MAX_CHUNK_BYTES");
    fail_data("the compressed stream is damaged: ", ZSTD_getErrorName(status_));
  }

  const File& file_;
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_;
  const Buffer buffer_{kTextPiece};
  ZSTD_inBuffer input_{nullptr, 0, 0};
  uint64_t offset_ = 0;
  size_t status_ = 0;  // Zero between frames.
};

// A file's bytes after any decompression.
class ContentReader {
 public:
  ContentReader(const File& file, const Limits& limits) : file_(file) {
    const std::string start = start_of(file);
    if (starts_like_gzip(start)) gzip_.emplace(file);
    if (starts_like_zstd(start)) zstd_.emplace(file, limits.chunk);
  }

  // Writes some bytes, at most `size`, and returns their number. Zero is the end.
  size_t read(char* target, size_t size) {
    check_stop();
    if (gzip_) return gzip_->read(target, size);
    if (zstd_) return zstd_->read(target, size);
    size = std::min<uint64_t>(size, file_.size() - offset_);
    read_into(file_, {std::exchange(offset_, offset_ + size), size}, target);
    return size;
  }

 private:
  const File& file_;
  std::optional<Inflater> gzip_;
  std::optional<ZstdReader> zstd_;
  uint64_t offset_ = 0;
};

class Transcoder {
 public:
  explicit Transcoder(const char* encoding)
      : encoding_(encoding), handle_(iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<intptr_t>(handle_) == -1)
      fail(ErrorKind::kValue, "this system's iconv cannot read ", encoding);
  }
  ~Transcoder() { iconv_close(handle_); }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;

  // Converts whole characters from the front of a piece, and takes them off it.
  std::string_view convert(char*& piece, size_t& size) {
    char* free = output_.data();
    size_t room = output_.size();
    is_stuck_ = iconv(handle_, &piece, &size, &free, &room) == SIZE_MAX && errno == EILSEQ;
    return {output_.data(), free};
  }

  void check(bool ends_in_a_character) const {
    if (is_stuck_) fail_data("the text is not valid ", encoding_);
    if (ends_in_a_character) fail_data("the file is cut short within a character of ", encoding_);
  }

 private:
  const char* encoding_;
  iconv_t handle_;
  const Buffer output_{4 * kTextPiece};
  bool is_stuck_ = false;
};

}  // namespace

bool starts_like_gzip_or_zstd(std::string_view start) {
  return starts_like_gzip(start) || starts_like_zstd(start);
}

void decompress_file(const File& file, const Limits& limits, ByteSink sink) {
  ContentReader content(file, limits);
  const Buffer buffer(kTextPiece);
  while (const size_t size = content.read(buffer.data(), kTextPiece)) sink({buffer.data(), size});
}

bool is_encoded_text(const File& file) {
  const std::string start = start_of(file);
  // A TFRecord's first length can look like a magic number.
  if (!tfrecord::frame_length(start) && (starts_like_gzip(start) || starts_like_zstd(start)))
    return true;
  refuse_other_formats(file, start);
  return marked_encoding(start) != nullptr;
}

void decode_text(const File& file, const Limits& limits, const std::string& unmarked_encoding,
                 FunctionRef<bool(std::string_view)> sink) {
  ContentReader content(file, limits);
  const Buffer buffer(kTextPiece);
  size_t size = 0;
  while (const size_t added = content.read(buffer.data() + size, kTellingBytes - size)) {
    if ((size += added) == kTellingBytes) break;
  }
  const std::string_view start(buffer.data(), size);
  refuse_other_formats(file, start, !unmarked_encoding.empty());
  const char* encoding = marked_encoding(start);
  if (encoding == nullptr && !unmarked_encoding.empty() && !start.starts_with(kUtf8Mark))
    encoding = unmarked_encoding.c_str();
  if (encoding == nullptr) {
    while (size > 0 && sink({buffer.data(), size})) size = content.read(buffer.data(), kTextPiece);
    return;
  }
  Transcoder transcoder(encoding);
  for (size_t added = size; added > 0; size += added) {
    char* rest = buffer.data();
    if (!sink(transcoder.convert(rest, size))) return;
    transcoder.check(false);
    std::memmove(buffer.data(), rest, size);
    added = content.read(buffer.data() + size, kTextPiece - size);
  }
  transcoder.check(size > 0);
}

}  // namespace headrace
