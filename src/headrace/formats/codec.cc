#include "headrace/formats/codec.h"

#include <brotli/decode.h>
#include <brotli/encode.h>
#include <snappy-c.h>
#include <zstd.h>

#include <memory>
#include <new>

#include "headrace/base/bytes.h"

namespace headrace {
namespace {

template <class T, class Free>
std::unique_ptr<T, Free> owned(T* object, Free free) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, free};
}

bool decode_zstd(std::string_view stream, char* target, size_t size) {
  thread_local const auto context = owned(ZSTD_createDCtx(), ZSTD_freeDCtx);
  return ZSTD_decompressDCtx(context.get(), target, size, stream.data(), stream.size()) == size;
}

bool decode_brotli(std::string_view stream, char* target, size_t size) {
  const auto state =
      owned(BrotliDecoderCreateInstance(nullptr, nullptr, nullptr), BrotliDecoderDestroyInstance);
  BrotliDecoderSetParameter(state.get(), BROTLI_DECODER_PARAM_LARGE_WINDOW, 1);
  size_t unread = stream.size();
  const auto* in = reinterpret_cast<const uint8_t*>(stream.data());
  auto* out = reinterpret_cast<uint8_t*>(target);
  const auto result =
      BrotliDecoderDecompressStream(state.get(), &unread, &in, &size, &out, nullptr);
  return result == BROTLI_DECODER_RESULT_SUCCESS && unread == 0 && size == 0;
}

bool decode_snappy(std::string_view stream, char* target, size_t size) {
  size_t written = size;
  return snappy_uncompress(stream.data(), stream.size(), target, &written) == SNAPPY_OK &&
         written == size;
}

// The frame that zstd makes of bytes too few to compress, as a small chunk's list of sizes is.
void append_raw_zstd_frame(std::string& out, std::string_view plain) {
  constexpr char kSingleSegment = 0x20;
  const auto size = static_cast<char>(plain.size());
  append_fixed<uint32_t>(out, ZSTD_MAGICNUMBER);
  out += {kSingleSegment, size, static_cast<char>(size << 3 | 1), 0, 0};  // One last, raw block.
  out += plain;
}

void append_zstd(std::string& out, const Compression& compression, std::string_view plain) {
  constexpr size_t kFewestCompressed = 7;
  if (plain.size() < kFewestCompressed) return append_raw_zstd_frame(out, plain);
  thread_local const auto context = owned(ZSTD_createCCtx(), ZSTD_freeCCtx);
  const size_t start = out.size();
  const size_t room = ZSTD_compressBound(plain.size());
  out.resize(start + room);
  size_t size = 0;
  // Every window holds this much, so the call that has less to set up gives the same bytes.
  constexpr size_t kSmallestWindow = 1024;
  if (plain.size() <= kSmallestWindow) {
    size = ZSTD_compressCCtx(context.get(), out.data() + start, room, plain.data(), plain.size(),
                             compression.level);
  } else {
    ZSTD_CCtx_reset(context.get(), ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, compression.level);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_windowLog, compression.window_log.value_or(0));
    size = ZSTD_compress2(context.get(), out.data() + start, room, plain.data(), plain.size());
  }
  if (ZSTD_isError(size) != 0) fail(ErrorKind::kRuntime, "zstd failed: ", ZSTD_getErrorName(size));
  out.resize(start + size);
}

void append_brotli(std::string& out, const Compression& compression, std::string_view plain) {
  const size_t start = out.size();
  size_t size = BrotliEncoderMaxCompressedSize(plain.size());
  out.resize(start + size);
  if (BrotliEncoderCompress(
          compression.level, compression.window_log.value_or(BROTLI_DEFAULT_WINDOW),
          BROTLI_MODE_GENERIC, plain.size(), reinterpret_cast<const uint8_t*>(plain.data()), &size,
          reinterpret_cast<uint8_t*>(out.data() + start)) == BROTLI_FALSE) {
    fail(ErrorKind::kRuntime, "brotli failed to compress ", plain.size(), " bytes");
  }
  out.resize(start + size);
}

void append_snappy(std::string& out, std::string_view plain) {
  const size_t start = out.size();
  size_t size = snappy_max_compressed_length(plain.size());
  out.resize(start + size);
  if (plain.size() > UINT32_MAX ||
      snappy_compress(plain.data(), plain.size(), out.data() + start, &size) != SNAPPY_OK) {
    fail(ErrorKind::kRuntime, "snappy failed to compress ", plain.size(), " bytes");
  }
  out.resize(start + size);
}

}  // namespace

Codec parse_codec(char byte) {
  for (const Codec codec : {Codec::kZstd, Codec::kNone, Codec::kBrotli, Codec::kSnappy}) {
    if (byte == static_cast<char>(codec)) return codec;
  }
  fail_data("the chunk has the unknown codec ", quote({&byte, 1}));
}

Section::Section(Codec codec, std::string_view stored)
    : codec_(codec), stream_(stored), decoded_size_(stored.size()) {
  if (codec == Codec::kNone) return;
  ByteReader reader(stored, "the chunk");
  decoded_size_ = reader.varint();
  stream_ = reader.rest();
}

void Section::decode(char* target) const {
  char unused = 0;
  if (decoded_size_ == 0) target = &unused;
  bool decoded = true;
  switch (codec_) {
    case Codec::kNone: copy_bytes(target, stream_); break;
    case Codec::kZstd: decoded = decode_zstd(stream_, target, decoded_size_); break;
    case Codec::kBrotli: decoded = decode_brotli(stream_, target, decoded_size_); break;
    case Codec::kSnappy: decoded = decode_snappy(stream_, target, decoded_size_); break;
  }
  if (!decoded) fail_data("the chunk does not decompress to its stated ", decoded_size_, " bytes");
}

void append_section(std::string& out, const Compression& compression, std::string_view plain) {
  if (plain.empty()) plain = "";  // The codecs want a pointer.
  if (compression.codec != Codec::kNone) append_varint(out, plain.size());
  switch (compression.codec) {
    case Codec::kNone: out += plain; break;
    case Codec::kZstd: append_zstd(out, compression, plain); break;
    case Codec::kBrotli: append_brotli(out, compression, plain); break;
    case Codec::kSnappy: append_snappy(out, plain); break;
  }
}

}  // namespace headrace
