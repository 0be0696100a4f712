#include "headrace/formats/zlib_stream.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>

namespace headrace {
namespace {

constexpr size_t kPiece = size_t{256} << 10;
constexpr int kGzipFlag = 16;
constexpr int kDetectFlag = 32;

void set_input(z_stream& stream, std::string_view bytes) {
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
}

// Runs `step` once into `out`, and hands on what it made. Returns its status.
int pump(z_stream& stream, const Buffer& out, ByteSink sink, int (*step)(z_stream*, int),
         int flush) {
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  const int status = step(&stream, flush);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  sink({out.data(), out.size() - stream.avail_out});
  return status;
}

}  // namespace

bool starts_like_zlib_or_gzip(std::string_view start) {
  if (start.size() < 2) return false;
  const unsigned word = static_cast<uint8_t>(start[0]) * 256U + static_cast<uint8_t>(start[1]);
  return word == 0x1f8b || ((word & 0x8f00) == 0x0800 && word % 31 == 0);
}

void inflate_file(const File& file, ByteSink sink) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kDetectFlag) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);
  const Buffer in(kPiece);
  const Buffer out(kPiece);
  uint64_t offset = 0;
  int status = Z_OK;
  while (status != Z_STREAM_END || stream.avail_in > 0 || offset < file.size()) {
    if (stream.avail_in == 0 && offset < file.size()) {
      const uint64_t size = std::min<uint64_t>(kPiece, file.size() - offset);
      read_into(file, {offset, size}, in.data());
      set_input(stream, {in.data(), size});
      offset += size;
    }
    if (status == Z_STREAM_END) inflateReset(&stream);
    status = pump(stream, out, sink, inflate, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) fail_data("the compressed file is cut short");
    if (status != Z_OK && status != Z_STREAM_END) {
      fail_data("the compressed stream is damaged: ",
                stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
}

Deflater::Deflater(ZlibContainer container) : stream_(std::make_unique<z_stream>()) {
  const int window = MAX_WBITS + (container == ZlibContainer::kGzip ? kGzipFlag : 0);
  if (deflateInit2(stream_.get(), Z_DEFAULT_COMPRESSION, Z_DEFLATED, window, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
}

Deflater::~Deflater() { deflateEnd(stream_.get()); }

void Deflater::deflate(std::string_view bytes, bool last, ByteSink sink) {
  const Buffer out(kPiece);
  do {
    set_input(*stream_, bytes.substr(0, kPiece));
    bytes.remove_prefix(stream_->avail_in);
    do {
      pump(*stream_, out, sink, ::deflate, last && bytes.empty() ? Z_FINISH : Z_NO_FLUSH);
    } while (stream_->avail_out == 0);
  } while (!bytes.empty());
}

}  // namespace headrace
