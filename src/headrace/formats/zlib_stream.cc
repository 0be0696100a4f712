#include "headrace/formats/zlib_stream.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>

namespace headrace {
namespace {

constexpr size_t kPiece = size_t{256} << 10;
constexpr int kDetectFlag = 32;

void set_input(z_stream& stream, std::string_view bytes) {
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
}

}  // namespace

bool starts_like_zlib_or_gzip(std::string_view start) {
  if (start.size() < 2) return false;
  const unsigned word = static_cast<uint8_t>(start[0]) * 256U + static_cast<uint8_t>(start[1]);
  return word == 0x1f8b || ((word & 0x8f00) == 0x0800 && word % 31 == 0);
}

Inflater::Inflater(const File& file)
    : file_(file), input_(kPiece), stream_(std::make_unique<z_stream>()) {
  if (inflateInit2(stream_.get(), MAX_WBITS + kDetectFlag) != Z_OK) throw std::bad_alloc();
}

Inflater::~Inflater() { inflateEnd(stream_.get()); }

size_t Inflater::read(char* target, size_t size) {
  z_stream& stream = *stream_;
  const auto room = static_cast<uInt>(std::min(size, kPiece));
  stream.next_out = reinterpret_cast<Bytef*>(target);
  stream.avail_out = room;
  while (stream.avail_out == room) {
    if (status_ == Z_MEM_ERROR) throw std::bad_alloc();
    if (status_ == Z_BUF_ERROR) fail_data("the compressed file is cut short");
    if (status_ != Z_OK && status_ != Z_STREAM_END) {
      fail_data("the compressed stream is damaged: ",
                stream.msg != nullptr ? stream.msg : zError(status_));
    }
    if (stream.avail_in == 0 && offset_ < file_.size()) {
      const uint64_t piece = std::min<uint64_t>(kPiece, file_.size() - offset_);
      read_into(file_, {offset_, piece}, input_.data());
      set_input(stream, {input_.data(), piece});
      offset_ += piece;
    }
    if (status_ == Z_STREAM_END && stream.avail_in == 0) break;
    if (status_ == Z_STREAM_END) inflateReset(&stream);
    status_ = inflate(&stream, Z_NO_FLUSH);
  }
  return room - stream.avail_out;
}

void inflate_file(const File& file, ByteSink sink) {
  Inflater inflater(file);
  const Buffer out(kPiece);
  while (const size_t size = inflater.read(out.data(), out.size())) sink({out.data(), size});
}

}  // namespace headrace
