#pragma once

#include <array>
#include <string>
#include <string_view>

#include "headrace/base/settings.h"
#include "headrace/ops/image/pixels.h"

namespace headrace::image {

// Pillow's modes. kPalette is the indices of a palette image, or the values of a grey one.
enum class Mode : uint8_t { kRgb, kRgba, kGrey, kPalette };

Mode parse_mode(std::string_view name);
std::string_view mode_name(Mode mode);
size_t channels_of(Mode mode);

// Judges every image, whatever its type, at four bytes a pixel.
class SizeLimit {
 public:
  void check(Size size) const;

 private:
  Limit limit_{"HEADRACE_MAX_IMAGE_BYTES", uint64_t{1} << 30};
};

struct DecodeOptions {
  Mode mode = Mode::kRgb;
  bool applies_exif = false;
  // If set, a JPEG is decoded at 1/2, 1/4 or 1/8 of its size while both sides stay this long.
  int64_t min_size = 0;
  SizeLimit limit;
};

// The host's decoder for all other formats. It is called on any thread, applies the mode and the
// orientation, and throws a DataError for what it cannot read.
struct ForeignImage {
  Size size;
  std::string pixels;
};
using ForeignDecoder = ForeignImage (*)(std::string_view file, const DecodeOptions& options,
                                        bool wants_pixels);
void install_foreign_decoder(ForeignDecoder decoder);

struct Codec;
using Canvases = std::array<Canvas, 2>;

// An image file whose header has been read. The file and the options must outlive it.
class EncodedImage {
 public:
  EncodedImage(std::string_view file, const DecodeOptions& options);

  Size size() const { return size_; }

  // The same bytes as that part of the whole image. A file that is cut short fails for any window.
  Pixels decode(const Rect& window, Canvases& canvases) const;

 private:
  Pixels decode_foreign(Canvas& canvas) const;

  std::string_view file_;
  const DecodeOptions* options_;
  const Codec* codec_ = nullptr;  // Null for a foreign format.
  int orientation_ = 1;           // As EXIF numbers them.
  Size size_;
};

}  // namespace headrace::image
