// The input is an image file. A window must be that part of the whole image, or fail as it does.

#include "../cpp/image_files.h"
#include "fuzz.h"
#include "headrace/ops/image/decode.h"

namespace headrace {
namespace {

std::optional<image::Bytes> try_decode(const image::EncodedImage& file, const image::Rect& window) {
  try {
    image::Canvases canvases;
    return bytes_of(file.decode(window, canvases));
  } catch (const DataError&) {
    return std::nullopt;
  }
}

}  // namespace

void fuzz(std::string_view input) {
  Draws draws(input.size());
  const image::DecodeOptions options{.mode = static_cast<image::Mode>(draws.below(7) / 2),
                                     .applies_exif = draws.chance(0.5),
                                     .min_size = draws.chance(0.3) ? 1 + draws.below(20) : 0};
  const image::EncodedImage file(input, options);
  const std::optional<image::Bytes> whole = try_decode(file, {0, 0, file.size()});
  for (int i = 0; i < 2; ++i) {
    const image::Rect window = draw_window(file.size(), draws);
    const std::optional<image::Bytes> part = try_decode(file, window);
    require(part.has_value() == whole.has_value());
    if (!part || !whole) continue;
    const image::Pixels pixels =
        image::packed_pixels(whole->data(), file.size(), channels_of(options.mode));
    require(*part == bytes_of(pixels.window(window)));
  }
}

}  // namespace headrace
