#pragma once

#include <string_view>

#include "headrace/ops/image/decode.h"

// One format each. Pixels come as stored, not turned, as grey, grey and alpha, RGB or RGBA,
// whichever is nearest to the mode.
namespace headrace::image {

struct Header {
  Size size;
  std::string_view exif;  // Within the file; empty if it has none, or the options do not ask.
};

struct Codec {
  bool (*recognizes)(std::string_view file);
  Header (*read_header)(std::string_view file, const DecodeOptions& options);
  Pixels (*decode)(std::string_view file, const DecodeOptions& options, const Rect& window,
                   Canvas& canvas);
};

extern const Codec kJpeg;
extern const Codec kPng;
extern const Codec kWebp;

// A PNG's own channels, as uint16.
Pixels decode_16_bit_png(std::string_view file, Canvas& canvas);

[[noreturn]] void fail_no_palette();

}  // namespace headrace::image
