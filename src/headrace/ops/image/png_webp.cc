#include <png.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <new>

#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/ops/image/codecs.h"

// The two formats that are decoded whole, whatever the window.
namespace headrace::image {
namespace {

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

uint32_t big_endian(std::string_view bytes, size_t at) {
  return __builtin_bswap32(load<uint32_t>(bytes.data() + at));
}

// It may come after the pixels.
std::string_view find_png_exif(std::string_view file) {
  constexpr size_t kFrameBytes = 12;
  for (size_t at = kPngSignature.size(); at + kFrameBytes <= file.size();) {
    const size_t length = big_endian(file, at);
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, length);
    at += kFrameBytes + length;
  }
  return {};
}

// Errors leave libpng as exceptions; it keeps all its memory where the destructor finds it.
class PngReader {
 public:
  explicit PngReader(std::string_view file) : rest_(file) {
    handles_.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error,
                                          [](png_structp, png_const_charp) {});
    handles_.info = png_create_info_struct(png());
    if (handles_.info == nullptr) throw std::bad_alloc();
    png_set_read_fn(png(), this, on_read);
    png_set_user_limits(png(), PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Of the optional chunks only tRNS is then read, so text and profiles are never inflated.
    png_set_keep_unknown_chunks(png(), PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png(), handles_.info);
  }

  Size size() const {
    return {png_get_image_height(png(), handles_.info), png_get_image_width(png(), handles_.info)};
  }

  Pixels decode(Mode mode, Canvas& canvas) {
    const int type = png_get_color_type(png(), handles_.info);
    const int depth = png_get_bit_depth(png(), handles_.info);
    const bool is_deep_grey = type == PNG_COLOR_TYPE_GRAY && depth == 16;
    if (mode == Mode::kPalette && type != PNG_COLOR_TYPE_PALETTE && type != PNG_COLOR_TYPE_GRAY)
      fail_no_palette();
    if (mode == Mode::kPalette && type == PNG_COLOR_TYPE_PALETTE) {
      png_set_packing(png());
    } else if (type == PNG_COLOR_TYPE_PALETTE || mode == Mode::kRgba) {
      png_set_expand(png());
    } else if (depth < 8) {
      png_set_expand_gray_1_2_4_to_8(png());
    }
    if (!is_deep_grey) png_set_strip_16(png());
    const Pixels pixels = read_rows(canvas);
    return is_deep_grey ? clipped(pixels, mode) : pixels;
  }

  Pixels decode_16_bits(Canvas& canvas) {
    png_set_expand_16(png());
    png_set_swap(png());
    return read_rows(canvas);
  }

 private:
  Pixels read_rows(Canvas& canvas) {
    const int passes = png_set_interlace_handling(png());
    png_read_update_info(png(), handles_.info);
    const Pixels pixels =
        canvas.take(size(), png_get_rowbytes(png(), handles_.info) / size().width);
    for (int pass = 0; pass < passes; ++pass) {
      check_stop();
      for (int64_t y = 0; y < pixels.size.height; ++y) png_read_row(png(), pixels.row(y), nullptr);
    }
    return pixels;
  }

  struct Handles {
    ~Handles() { png_destroy_read_struct(&png, &info, nullptr); }
    png_structp png = nullptr;
    png_infop info = nullptr;
  };

  png_structp png() const { return handles_.png; }

  [[noreturn]] static void on_error(png_structp /*png*/, png_const_charp message) {
    fail_data("the PNG cannot be decoded: ", message);
  }

  static void on_read(png_structp png, png_bytep target, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) fail_data("the PNG is cut short");
    copy_bytes(reinterpret_cast<char*>(target), rest.substr(0, count));
    rest.remove_prefix(count);
  }

  // Pillow clips 16-bit grey, where it scales all other 16-bit images. In place.
  static Pixels clipped(Pixels pixels, Mode mode) {
    const size_t samples = pixels.row_bytes() / 2;
    for (int64_t y = 0; y < pixels.size.height; ++y) {
      uint8_t* const row = pixels.row(y);
      for (size_t i = 0; i < samples; ++i) {
        if (row[2 * i] != 0 && mode == Mode::kPalette)
          fail_data("mode 'P' holds values up to 255, but the 16-bit PNG has a higher one");
        row[i] = row[2 * i] != 0 ? 255 : row[2 * i + 1];
      }
    }
    pixels.pixel_bytes /= 2;
    return pixels;
  }

  std::string_view rest_;
  Handles handles_;
};

template <class T, void (*kDelete)(T*)>
using Owned = std::unique_ptr<T, std::integral_constant<void (*)(T*), kDelete>>;

WebPData webp_data(std::string_view file) {
  return {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
}

[[noreturn]] void fail_webp() { fail_data("the WebP is damaged or cut short"); }

Header read_webp_header(std::string_view file, const DecodeOptions& options) {
  const WebPData data = webp_data(file);
  const Owned<WebPDemuxer, WebPDemuxDelete> parts(WebPDemux(&data));
  if (!parts) fail_webp();
  Header header{{WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_HEIGHT),
                 WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_WIDTH)}};
  WebPChunkIterator exif{};
  if (options.applies_exif && WebPDemuxGetChunk(parts.get(), "EXIF", 1, &exif) != 0) {
    header.exif = {reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size};
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

// Of an animation, the first frame.
Pixels decode_webp(std::string_view file, const DecodeOptions& options, const Rect& window,
                   Canvas& canvas) {
  if (options.mode == Mode::kPalette) fail_no_palette();
  const WebPData data = webp_data(file);
  const Owned<WebPDemuxer, WebPDemuxDelete> parts(WebPDemux(&data));
  WebPIterator frame{};
  if (!parts || WebPDemuxGetFrame(parts.get(), 1, &frame) == 0) fail_webp();
  const Rect place{frame.y_offset, frame.x_offset, {frame.height, frame.width}};
  const WebPData encoded = frame.fragment;
  WebPDemuxReleaseIterator(&frame);

  const bool has_alpha = options.mode == Mode::kRgba;
  const Pixels pixels = canvas.take(read_webp_header(file, options).size, has_alpha ? 4 : 3);
  if (!place.lies_within(pixels.size)) fail_webp();
  if (place.size != pixels.size) std::memset(pixels.data, 0, pixels.size.height * pixels.stride);
  uint8_t* const target = pixels.window(place).data;
  const auto decode_into = has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode_into(encoded.bytes, encoded.size, target, pixels.row(pixels.size.height) - target,
                  static_cast<int>(pixels.stride)) == nullptr) {
    fail_webp();
  }
  return pixels.window(window);
}

}  // namespace

const Codec kPng = {
    [](std::string_view file) { return file.starts_with(kPngSignature); },
    [](std::string_view file, const DecodeOptions& options) {
      return Header{PngReader(file).size(), options.applies_exif ? find_png_exif(file) : ""};
    },
    [](std::string_view file, const DecodeOptions& options, const Rect& window, Canvas& canvas) {
      return PngReader(file).decode(options.mode, canvas).window(window);
    },
};

const Codec kWebp = {
    [](std::string_view file) {
      return file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP";
    },
    read_webp_header,
    decode_webp,
};

Pixels decode_16_bit_png(std::string_view file, Canvas& canvas) {
  return PngReader(file).decode_16_bits(canvas);
}

}  // namespace headrace::image
