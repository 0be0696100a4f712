#pragma once

#include <png.h>
#include <webp/encode.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "headrace/ops/image/jpeg_huffman.h"
#include "headrace/ops/image/pixels.h"
#include "headrace/order/draws.h"

// Image files for the tests and the fuzzer's seeds.
namespace headrace::image {

// Exactly as long as asked, so that the address sanitizer sees any step beyond it.
using Bytes = std::vector<uint8_t>;

// A slope, with noise of that many levels.
inline Bytes picture(Size size, size_t channels, int64_t noise, Draws& draws) {
  Bytes pixels(size.height * size.width * channels);
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = static_cast<uint8_t>(i / channels % size.width + draws.below(noise));
  return pixels;
}

inline Rect draw_window(Size size, Draws& draws) {
  const int64_t top = draws.below(size.height);
  const int64_t left = draws.below(size.width);
  return {top, left, {1 + draws.below(size.height - top), 1 + draws.below(size.width - left)}};
}

inline Bytes bytes_of(const Pixels& pixels) {
  Bytes bytes;
  for (int64_t y = 0; y < pixels.size.height; ++y)
    bytes.insert(bytes.end(), pixels.row(y), pixels.row(y) + pixels.row_bytes());
  return bytes;
}

struct JpegPlan {
  Size size;
  std::vector<std::array<int, 2>> sampling;  // Across and down, for each component.
  int quality = 75;
  int64_t noise = 16;
  unsigned restart_interval = 0;
  bool draws_tables = false;
  bool is_progressive = false;
};

// Gives the symbols below `count` codes of any length, in any order.
inline void draw_table(JHUFF_TBL& table, int64_t count, Draws& draws) {
  std::iota(table.huffval, table.huffval + count, 0);
  for (int64_t i = 1; i < count; ++i)
    std::swap(table.huffval[i], table.huffval[draws.below(i + 1)]);
  // The end of a block and the smallest numbers are common, so short codes for them get used.
  const int64_t common = draws.below(4);
  std::stable_partition(table.huffval, table.huffval + count,
                        [&](int symbol) { return symbol % 16 < common && symbol < 32; });
  const int64_t shortest = 1 + draws.below(draws.chance(0.5) ? 2 : 16);
  for (int64_t length = 1, free = 2; length <= 16; ++length) {
    const int64_t spare = free - (count >> (16 - length)) - 1;
    const int64_t given = length == 16        ? count
                          : length < shortest ? 0
                                              : draws.below(std::min(spare, count) + 1);
    table.bits[length] = static_cast<uint8_t>(given);
    count -= given;
    free = 2 * (free - given);
  }
}

inline std::string make_jpeg(const JpegPlan& plan, Draws& draws) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* memory = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&info, &memory, &length);
  const size_t channels = plan.sampling.size();
  info.image_height = plan.size.height;
  info.image_width = plan.size.width;
  info.input_components = static_cast<int>(channels);
  info.in_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, plan.quality, TRUE);
  info.restart_interval = plan.restart_interval;
  for (size_t i = 0; i < channels; ++i) {
    info.comp_info[i].h_samp_factor = plan.sampling[i][0];
    info.comp_info[i].v_samp_factor = plan.sampling[i][1];
  }
  for (int i = 0; plan.draws_tables && i < 2; ++i) {
    draw_table(*info.dc_huff_tbl_ptrs[i], 16, draws);
    draw_table(*info.ac_huff_tbl_ptrs[i], 255, draws);
  }
  if (plan.is_progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  Bytes pixels = picture(plan.size, channels, plan.noise, draws);
  for (int64_t y = 0; y < plan.size.height; ++y) {
    JSAMPROW row = &pixels[y * plan.size.width * channels];
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<char*>(memory), length);
  std::free(memory);
  return file;
}

// `format` is one of libpng's PNG_FORMAT values.
inline std::string make_png(Size size, uint32_t format, Draws& draws) {
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<uint32_t>(size.width),
                   .height = static_cast<uint32_t>(size.height),
                   .format = format,
                   .colormap_entries = 256};
  const Bytes pixels = picture(size, size_t{1} * PNG_IMAGE_PIXEL_SIZE(format), 16, draws);
  const Bytes palette = picture({1, 256}, 4, 256, draws);
  std::string file(2 * pixels.size() + 2048, '\0');
  size_t length = file.size();
  png_image_write_to_memory(&header, file.data(), &length, 0, pixels.data(), 0, palette.data());
  return file.substr(0, length);
}

inline std::string make_webp(Size size, bool is_lossless, Draws& draws) {
  const Bytes pixels = picture(size, 4, 16, draws);
  const auto height = static_cast<int>(size.height);
  const auto width = static_cast<int>(size.width);
  uint8_t* memory = nullptr;
  const size_t length =
      is_lossless ? WebPEncodeLosslessRGBA(pixels.data(), width, height, 4 * width, &memory)
                  : WebPEncodeRGBA(pixels.data(), width, height, 4 * width, 75, &memory);
  std::string file(reinterpret_cast<char*>(memory), length);
  WebPFree(memory);
  return file;
}

// Small files of every format and kind.
inline std::vector<std::string> sample_images() {
  constexpr Size kSize{19, 21};
  Draws draws(0);
  std::vector<std::string> files;
  for (const JpegPlan& plan : {
           JpegPlan{kSize, {{1, 1}, {1, 1}, {1, 1}}},
           JpegPlan{{70, 40}, {{2, 2}, {1, 1}, {1, 1}}, 30, 16, 2},
           JpegPlan{kSize, {{3, 1}, {1, 1}, {1, 1}}, 30, 16, 0, true},
           JpegPlan{{50, 30}, {{2, 2}}, 50, 64, 1},
           JpegPlan{kSize, {{1, 2}, {1, 1}, {1, 1}, {1, 2}}},
           JpegPlan{kSize, {{2, 1}, {1, 1}, {1, 1}}, 75, 16, 0, false, true},
       }) {
    files.push_back(make_jpeg(plan, draws));
  }
  for (const uint32_t format : std::initializer_list<uint32_t>{
           PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_LINEAR_Y,
           PNG_FORMAT_LINEAR_RGB_ALPHA, PNG_FORMAT_RGBA_COLORMAP}) {
    files.push_back(make_png({9, 11}, format, draws));
  }
  for (const bool is_lossless : {false, true})
    files.push_back(make_webp(kSize, is_lossless, draws));
  return files;
}

}  // namespace headrace::image
