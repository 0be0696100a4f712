#include <algorithm>
#include <optional>

#include "headrace/base/error.h"
#include "headrace/base/host.h"
#include "headrace/ops/image/codecs.h"
#include "headrace/ops/image/jpeg_huffman.h"

// After jpeglib.h.
#include <jpegint.h>

namespace headrace::image {
namespace {

constexpr std::string_view kEndMarker = "\xff\xd9";

// Errors leave libjpeg as exceptions; it keeps all its memory where the destructor finds it.
class JpegReader {
 public:
  JpegReader(std::string_view file, const DecodeOptions& options) : file_(file) {
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    info_.client_data = this;
    jpeg_create_decompress(&info_);
    source_ = {reinterpret_cast<const JOCTET*>(file.data()),
               file.size(),
               [](j_decompress_ptr) {},
               on_end_of_file,
               skip_bytes,
               jpeg_resync_to_restart,
               [](j_decompress_ptr) {}};
    info_.src = &source_;
    progress_.progress_monitor = on_progress;
    info_.progress = &progress_;
    if (options.applies_exif) jpeg_set_marker_processor(&info_, JPEG_APP0 + 1, on_exif_segment);
    jpeg_read_header(&info_, TRUE);
    options.limit.check({info_.image_height, info_.image_width});
    set_output(options);
  }

  Header header() const { return {{info_.output_height, info_.output_width}, exif_}; }

  // If it `expects_regular` data, it may throw HuffmanScan::Irregular.
  Pixels decode(const Rect& window, Canvas& canvas, bool expects_regular) {
    // Only Huffman codes in a single scan show by themselves whether they are complete.
    may_lack_end_ = info_.arith_code == FALSE && jpeg_has_multiple_scans(&info_) == FALSE;
    jpeg_start_decompress(&info_);
    const int64_t first_column = restrict_columns(window);
    if (expects_regular && HuffmanScan::can_decode(info_)) {
      scan_.emplace(info_, window.top, first_column);
      info_.entropy->decode_mcu = [](j_decompress_ptr info, JBLOCKROW* blocks) -> boolean {
        reader_of(info).scan_->decode_unit(blocks);
        return TRUE;
      };
    }
    const Pixels rows = canvas.take({window.size.height + 1, info_.output_width},
                                    static_cast<size_t>(info_.output_components));
    if (window.top > 0) jpeg_skip_scanlines(&info_, window.top);
    read_rows(rows, 0, window.size.height);
    if (may_lack_end_ && !file_.ends_with(kEndMarker) && window.bottom() < info_.output_height) {
      jpeg_skip_scanlines(&info_, info_.output_height - window.bottom() - 1);
      read_rows(rows, window.size.height, 1);
    }
    const Pixels pixels = rows.window({0, window.left - first_column, window.size});
    return info_.out_color_space == JCS_CMYK ? cmyk_to_rgb(pixels) : pixels;
  }

 private:
  struct Decompressor : jpeg_decompress_struct {
    Decompressor() : jpeg_decompress_struct{} {}
    ~Decompressor() { jpeg_destroy_decompress(this); }
    Decompressor(const Decompressor&) = delete;
    Decompressor& operator=(const Decompressor&) = delete;
  };

  template <class Info>
  static JpegReader& reader_of(Info* info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  [[noreturn]] static void fail_cut() { fail_data("the JPEG is cut short"); }

  [[noreturn]] static void on_error(j_common_ptr info) {
    if (reader_of(info).has_run_out_) fail_cut();
    std::array<char, JMSG_LENGTH_MAX> text{};
    info->err->format_message(info, text.data());
    fail_data("the JPEG cannot be decoded: ", text.data());
  }

  // As in Pillow, all other warnings pass.
  static void on_message(j_common_ptr info, int level) {
    if (level < 0 && reader_of(info).has_run_out_) fail_cut();
  }

  static boolean on_end_of_file(j_decompress_ptr info) {
    if (!reader_of(info).may_lack_end_) fail_cut();
    reader_of(info).has_run_out_ = true;
    info->src->next_input_byte = reinterpret_cast<const JOCTET*>(kEndMarker.data());
    info->src->bytes_in_buffer = kEndMarker.size();
    return TRUE;
  }

  static void skip_bytes(j_decompress_ptr info, long count) {
    if (count <= 0) return;
    if (static_cast<size_t>(count) > info->src->bytes_in_buffer) fail_cut();
    info->src->next_input_byte += count;
    info->src->bytes_in_buffer -= count;
  }

  static boolean on_exif_segment(j_decompress_ptr info) {
    const JOCTET* start = info->src->next_input_byte;
    skip_bytes(info, 2);
    const long length = std::max((start[0] << 8 | start[1]) - 2, 0);
    skip_bytes(info, length);
    const std::string_view segment(reinterpret_cast<const char*>(start + 2), length);
    std::string_view& exif = reader_of(info).exif_;
    if (exif.empty() && segment.starts_with("Exif")) exif = segment;
    return TRUE;
  }

  // Each scan costs a pass over the image, however few bytes it has.
  static void on_progress(j_common_ptr info) {
    constexpr int kMostScans = 500;
    if (reader_of(info).info_.input_scan_number > kMostScans)
      fail_data("the JPEG has more than the limit of ", kMostScans, " scans");
    check_stop();
  }

  void set_output(const DecodeOptions& options) {
    const bool is_grey = info_.num_components == 1;
    if (options.mode == Mode::kPalette && !is_grey) fail_no_palette();
    if (info_.num_components == 4) {
      info_.out_color_space = JCS_CMYK;
    } else {
      info_.out_color_space = is_grey && channels_of(options.mode) == 1 ? JCS_GRAYSCALE : JCS_RGB;
    }
    const int64_t shorter = std::min(info_.image_height, info_.image_width);
    info_.scale_num = info_.scale_denom = 1;
    while (options.min_size > 0 && info_.scale_denom < 8 &&
           shorter / (2 * info_.scale_denom) >= options.min_size) {
      info_.scale_denom *= 2;
    }
    jpeg_calc_output_dimensions(&info_);
  }

  // libjpeg smooths blocks across the crop's edge if a progressive file leaves coefficients out.
  bool smooths_blocks() const {
    for (int component = 0; info_.coef_bits && component < info_.num_components; ++component) {
      if (std::ranges::any_of(info_.coef_bits[component], [](int bits) { return bits != 0; }))
        return true;
    }
    return false;
  }

  // Returns the first column that will be decoded.
  int64_t restrict_columns(const Rect& window) {
    // Before version 3, libjpeg upsamples only a part of a scaled crop if a sampling factor is 4.
    const bool crops_wrongly =
        info_.scale_denom > 1 && std::max(info_.max_h_samp_factor, info_.max_v_samp_factor) == 4;
    if (smooths_blocks() || crops_wrongly) return 0;
    // Upsampling takes the crop's edge for the image's, and changes its method for very few
    // samples. A margin keeps both away from the window.
    const int64_t margin = info_.max_h_samp_factor > 1 ? 3 * info_.max_h_samp_factor : 0;
    auto first = static_cast<JDIMENSION>(std::max<int64_t>(0, window.left - margin));
    auto count = static_cast<JDIMENSION>(
        std::min<int64_t>(info_.output_width, window.right() + margin) - first);
    jpeg_crop_scanline(&info_, &first, &count);
    return first;
  }

  void read_rows(const Pixels& rows, int64_t first, int64_t count) {
    std::array<JSAMPROW, 16> starts{};
    for (const int64_t end = first + count; first < end;) {
      const auto wanted = static_cast<JDIMENSION>(std::min(end - first, std::ssize(starts)));
      for (JDIMENSION i = 0; i < wanted; ++i) starts[i] = rows.row(first + i);
      const JDIMENSION read = jpeg_read_scanlines(&info_, starts.data(), wanted);
      if (read == 0) fail_cut();
      first += read;
    }
  }

  // In place. Like Pillow, it takes every file to hold the inverted inks that Adobe writes.
  static Pixels cmyk_to_rgb(Pixels pixels) {
    for (int64_t y = 0; y < pixels.size.height; ++y) {
      uint8_t* const row = pixels.row(y);
      for (int64_t x = 0; x < pixels.size.width; ++x) {
        const int white = row[4 * x + 3];
        for (int channel = 0; channel < 3; ++channel) {
          const int ink = (255 - row[4 * x + channel]) * white + 128;
          row[3 * x + channel] = static_cast<uint8_t>(white - ((ink + (ink >> 8)) >> 8));
        }
      }
    }
    pixels.pixel_bytes = 3;
    return pixels;
  }

  const std::string_view file_;
  std::string_view exif_;
  bool may_lack_end_ = false;
  bool has_run_out_ = false;
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
  Decompressor info_;
  std::optional<HuffmanScan> scan_;
};

}  // namespace

const Codec kJpeg = {
    [](std::string_view file) { return file.starts_with("\xff\xd8\xff"); },
    [](std::string_view file, const DecodeOptions& options) {
      return JpegReader(file, options).header();
    },
    [](std::string_view file, const DecodeOptions& options, const Rect& window, Canvas& canvas) {
      try {
        return JpegReader(file, options).decode(window, canvas, true);
      } catch (const HuffmanScan::Irregular&) {
        return JpegReader(file, options).decode(window, canvas, false);
      }
    },
};

}  // namespace headrace::image
