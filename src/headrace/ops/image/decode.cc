#include "headrace/ops/image/decode.h"

#include <algorithm>
#include <atomic>

#include "headrace/base/bytes.h"
#include "headrace/ops/image/codecs.h"

namespace headrace::image {
namespace {

constexpr std::array<std::string_view, 4> kModeNames = {"RGB", "RGBA", "L", "P"};

std::atomic<ForeignDecoder> foreign_decoder{nullptr};

ForeignImage call_foreign(std::string_view file, const DecodeOptions& options, bool wants_pixels) {
  const ForeignDecoder decoder = foreign_decoder;
  if (decoder == nullptr) fail_data("the image is no JPEG, PNG or WebP");
  return decoder(file, options, wants_pixels);
}

// EXIF data that makes no sense turns nothing.
int read_orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return 1;
  const auto number = [&](uint64_t at, size_t bytes) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[at + (is_big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

// How to get from the upright image to the stored one: swap the axes first, then reverse them.
struct Turn {
  explicit Turn(int orientation)
      : swaps(orientation >= 5),
        reverses_x(orientation == 2 || orientation == 3 || orientation >= 7),
        reverses_y(orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {}

  Size of(Size size) const { return swaps ? Size{size.width, size.height} : size; }

  Rect stored(Rect upright, Size upright_size) const {
    Rect rect = swaps ? Rect{upright.left, upright.top, of(upright.size)} : upright;
    if (reverses_x) rect.left = of(upright_size).width - rect.right();
    if (reverses_y) rect.top = of(upright_size).height - rect.bottom();
    return rect;
  }

  bool swaps;
  bool reverses_x;
  bool reverses_y;
};

uint8_t luma(const uint8_t* rgb) {
  return static_cast<uint8_t>((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

template <size_t kChannels>
void convert_row(const uint8_t* from, ptrdiff_t step, size_t channels, uint8_t* to, int64_t width) {
  const bool has_colour = channels >= 3;
  const bool has_alpha = channels % 2 == 0;
  for (int64_t x = 0; x < width; ++x, to += kChannels) {
    const uint8_t* pixel = from + x * step;
    if constexpr (kChannels == 1) {
      to[0] = has_colour ? luma(pixel) : pixel[0];
    } else {
      for (size_t channel = 0; channel < 3; ++channel)
        to[channel] = pixel[has_colour ? channel : 0];
    }
    if constexpr (kChannels == 4) to[3] = has_alpha ? pixel[channels - 1] : 255;
  }
}

Pixels convert(const Pixels& stored, Turn turn, size_t channels, Canvas& canvas) {
  const Pixels upright = canvas.take(turn.of(stored.size), channels);
  const uint8_t* first = stored.row(turn.reverses_y ? stored.size.height - 1 : 0) +
                         (turn.reverses_x ? stored.row_bytes() - stored.pixel_bytes : 0);
  ptrdiff_t across = static_cast<ptrdiff_t>(stored.pixel_bytes) * (turn.reverses_x ? -1 : 1);
  ptrdiff_t down = static_cast<ptrdiff_t>(stored.stride) * (turn.reverses_y ? -1 : 1);
  if (turn.swaps) std::swap(across, down);
  const auto each = channels == 1   ? convert_row<1>
                    : channels == 3 ? convert_row<3>
                                    : convert_row<4>;
  for (int64_t y = 0; y < upright.size.height; ++y)
    each(first + y * down, across, stored.pixel_bytes, upright.row(y), upright.size.width);
  return upright;
}

}  // namespace

Mode parse_mode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end())
    fail(ErrorKind::kValue, "mode must be 'RGB', 'RGBA', 'L' or 'P', not ", quote(name));
  return static_cast<Mode>(found - kModeNames.begin());
}

std::string_view mode_name(Mode mode) { return kModeNames[static_cast<size_t>(mode)]; }

size_t channels_of(Mode mode) { return mode == Mode::kRgb ? 3 : mode == Mode::kRgba ? 4 : 1; }

void fail_no_palette() { fail_data("mode 'P' needs a palette image or a grey one, not colours"); }

void SizeLimit::check(Size size) const {
  const double bytes = 4.0 * static_cast<double>(size.height) * static_cast<double>(size.width);
  if (bytes <= static_cast<double>(limit_.bytes())) return;
  limit_.check(static_cast<uint64_t>(std::min(bytes, 0x1p63)),
               concat("a ", size.width, " x ", size.height, " image").c_str());
}

void install_foreign_decoder(ForeignDecoder decoder) { foreign_decoder = decoder; }

EncodedImage::EncodedImage(std::string_view file, const DecodeOptions& options)
    : file_(file), options_(&options) {
  if (file.empty()) fail_data("the image is empty");
  for (const Codec* codec : {&kJpeg, &kPng, &kWebp}) {
    if (codec->recognizes(file)) codec_ = codec;
  }
  if (codec_ != nullptr) {
    const Header header = codec_->read_header(file, options);
    orientation_ = read_orientation(header.exif);
    size_ = Turn(orientation_).of(header.size);
  } else {
    size_ = call_foreign(file, options, false).size;
  }
  if (size_.height <= 0 || size_.width <= 0) fail_data("the image has no pixels");
  options.limit.check(size_);
}

Pixels EncodedImage::decode(const Rect& window, Canvases& canvases) const {
  if (codec_ == nullptr) return decode_foreign(canvases[0]).window(window);
  const Turn turn(orientation_);
  const Pixels stored = codec_->decode(file_, *options_, turn.stored(window, size_), canvases[0]);
  const size_t channels = channels_of(options_->mode);
  if (orientation_ == 1 && stored.pixel_bytes == channels) return stored;
  return convert(stored, turn, channels, canvases[1]);
}

Pixels EncodedImage::decode_foreign(Canvas& canvas) const {
  const ForeignImage image = call_foreign(file_, *options_, true);
  const Pixels pixels = canvas.take(size_, channels_of(options_->mode));
  if (image.size != size_ || image.pixels.size() != size_.height * pixels.stride)
    fail_data("the image is not of the size that its header gives");
  copy_bytes(reinterpret_cast<char*>(pixels.data), image.pixels);
  return pixels;
}

}  // namespace headrace::image
