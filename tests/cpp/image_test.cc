// Decoding against libjpeg alone, and resizing on every instruction set.

#include <hwy/targets.h>

#include "expect.h"
#include "headrace/ops/image/decode.h"
#include "headrace/ops/image/render.h"
#include "image_files.h"

namespace headrace::image {
namespace {

constexpr int kJpegs = 150;

// libjpeg as it comes. Its warnings pass.
struct PlainDecoder {
  PlainDecoder(std::string_view file, unsigned shrinking) {
    jpeg_std_error(&errors);
    errors.emit_message = [](j_common_ptr, int) {};
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_read_header(&info, TRUE);
    info.out_color_space = JCS_RGB;
    info.scale_denom = shrinking;
    jpeg_start_decompress(&info);
  }
  ~PlainDecoder() { jpeg_destroy_decompress(&info); }

  Pixels decode(Canvas& canvas) {
    const Pixels pixels = canvas.take({info.output_height, info.output_width}, 3);
    for (int64_t y = 0; y < pixels.size.height; ++y) {
      JSAMPROW row = pixels.row(y);
      jpeg_read_scanlines(&info, &row, 1);
    }
    return pixels;
  }

  jpeg_error_mgr errors{};
  jpeg_decompress_struct info{.err = &errors};
};

JpegPlan draw_plan(Draws& draws) {
  static const std::vector<std::vector<std::array<int, 2>>> kSamplings = {
      {{1, 1}},
      {{2, 2}},
      {{3, 4}},
      {{1, 1}, {1, 1}, {1, 1}},
      {{2, 2}, {1, 1}, {1, 1}},
      {{2, 1}, {1, 1}, {1, 1}},
      {{1, 2}, {1, 1}, {1, 1}},
      {{4, 2}, {1, 1}, {1, 1}},
      {{2, 4}, {1, 1}, {1, 1}},
      {{3, 2}, {1, 1}, {1, 2}},
      {{1, 3}, {1, 1}, {1, 3}},
      {{2, 2}, {2, 1}, {1, 2}},
      {{1, 1}, {2, 2}, {2, 2}},
      {{4, 1}, {2, 1}, {1, 1}},
      {{1, 4}, {1, 2}, {1, 1}},
      {{2, 1}, {2, 1}, {2, 1}},
  };
  // A dense file's scan is many times as long as the stretch that HuffmanScan holds.
  const bool is_dense = draws.chance(0.4);
  return {.size = {1 + draws.below(300), 1 + draws.below(200)},
          .sampling = kSamplings[draws.below(std::ssize(kSamplings))],
          .quality = is_dense ? 100 : static_cast<int>(1 + draws.below(100)),
          .noise = is_dense ? 256 : 1 + draws.below(64),
          .restart_interval = static_cast<unsigned>(
              draws.chance(0.4) ? 0 : 1 + draws.below(int64_t{1} << draws.below(9))),
          .draws_tables = draws.chance(0.5),
          .is_progressive = draws.chance(0.1)};
}

void expect_windows_as_libjpeg_gives(const std::string& file, Size size, Draws& draws) {
  const int64_t shorter = std::min(size.height, size.width);
  const unsigned shrinking = shorter >= 16 && draws.chance(0.4) ? 2 << draws.below(3) : 1;
  Canvas canvas;
  const Pixels expected = PlainDecoder(file, shrinking).decode(canvas);
  const DecodeOptions options{.min_size = shorter / shrinking};
  const Bytes exact(file.begin(), file.end());
  const EncodedImage image({reinterpret_cast<const char*>(exact.data()), exact.size()}, options);
  ASSERT_EQ(image.size(), expected.size);
  Canvases canvases;
  for (int i = 0; i < 6; ++i) {
    const Rect window = i == 0 ? Rect{0, 0, expected.size} : draw_window(expected.size, draws);
    ASSERT_TRUE(bytes_of(image.decode(window, canvases)) == bytes_of(expected.window(window)))
        << "rows " << window.top << " to " << window.bottom() << ", columns " << window.left
        << " to " << window.right() << ", at 1/" << shrinking;
  }
}

TEST(Jpeg, EveryWindowIsAsLibjpegDecodesIt) {
  for (int seed = 0; seed < kJpegs; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    const JpegPlan plan = draw_plan(draws);
    const std::string file = make_jpeg(plan, draws);
    expect_windows_as_libjpeg_gives(file, plan.size, draws);

    // Falling back to libjpeg would hide any fault but the loss of speed.
    PlainDecoder plain(file, 1);
    ASSERT_EQ(HuffmanScan::can_decode(plain.info), !plan.is_progressive);
    if (plan.is_progressive) continue;
    HuffmanScan scan(plain.info, draws.below(plan.size.height), 0);
    for (size_t i = 0; i < size_t{plain.info.MCUs_per_row} * plain.info.MCU_rows_in_scan; ++i)
      ASSERT_NO_THROW(scan.decode_unit(nullptr));
  }
}

TEST(Jpeg, ADamagedScanIsAsLibjpegDecodesIt) {
  using namespace std::string_view_literals;
  constexpr std::array kInserts = {""sv,         "\0\0\0\0\0\0"sv, "\xff\0\xff\0\xff\0"sv,
                                   "\xff"sv,     "\xff\xff\0"sv,   "\xff\xd0"sv,
                                   "\xff\xd5"sv, "\xff\xd9"sv,     "U"sv};
  for (int seed = 0; seed < kJpegs; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(~seed);
    JpegPlan plan = draw_plan(draws);
    plan.is_progressive = false;
    std::string file = make_jpeg(plan, draws);
    const int64_t scan =
        static_cast<int64_t>(file.rfind("\xff\xda") + 8 + 2 * plan.sampling.size());
    file.resize(file.size() - 2);
    for (int64_t wounds = 1 + draws.below(3); wounds > 0; --wounds) {
      const int64_t at = scan + draws.below(std::ssize(file) - scan + 1);
      const int64_t lost = draws.below(int64_t{1} << draws.below(8));
      file.replace(at, lost, kInserts[draws.below(kInserts.size())]);
    }
    expect_windows_as_libjpeg_gives(file + "\xff\xd9", plan.size, draws);
  }
}

Bytes render(const Pass& pass, size_t channels, Fetch fetch) {
  Bytes result;
  Renderer().render(pass, {DType::kUInt8, channels}, fetch, [&](int64_t, const uint8_t* row) {
    result.insert(result.end(), row, row + pass.kept.size.width * channels);
  });
  return result;
}

Pass draw_resize(Size input, Draws& draws) {
  Pass pass(input);
  if (draws.chance(0.5)) pass.window = draw_window(input, draws);
  pass.scaled = {1 + draws.below(40), 1 + draws.below(90)};
  pass.kept = draws.chance(0.5) ? draw_window(pass.scaled, draws) : Rect{0, 0, pass.scaled};
  pass.filter = draws.chance(0.5) ? Filter::kBilinear : Filter::kBicubic;
  if (!pass.resizes()) pass.kept = {0, 0, pass.scaled};
  return pass;
}

void expect_the_same_on_every_instruction_set(FunctionRef<Bytes()> make) {
  const Bytes expected = make();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(make() == expected) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Resize, GivesTheSameBytesOnEveryInstructionSet) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    const size_t channels = 1 + seed % 5;
    const int64_t longest = seed % 3 == 0 ? 3 : 70;
    const Size size{1 + draws.below(longest), 1 + draws.below(longest)};
    const Bytes unpadded = picture(size, channels, 256, draws);
    const Pass pass = draw_resize(size, draws);
    expect_the_same_on_every_instruction_set([&] {
      return render(pass, channels, [&](const Rect& window) {
        return packed_pixels(unpadded.data(), size, channels).window(window);
      });
    });
  }
}

TEST(Resize, OfADecodedWindowIsThatOfTheWholeImage) {
  Draws draws(0);
  for (const std::string& file : sample_images()) {
    for (const Mode mode : {Mode::kRgb, Mode::kRgba, Mode::kGrey}) {
      const DecodeOptions options{mode};
      const EncodedImage image(file, options);
      const size_t channels = channels_of(mode);
      Canvases canvases;
      const Bytes whole = bytes_of(image.decode({0, 0, image.size()}, canvases));
      const Pass pass = draw_resize(image.size(), draws);
      const auto fused = [&] {
        return render(pass, channels,
                      [&](const Rect& window) { return image.decode(window, canvases); });
      };
      EXPECT_TRUE(fused() == render(pass, channels, [&](const Rect& window) {
                    return packed_pixels(whole.data(), image.size(), channels).window(window);
                  }));
      expect_the_same_on_every_instruction_set(fused);
    }
  }
}

}  // namespace
}  // namespace headrace::image
