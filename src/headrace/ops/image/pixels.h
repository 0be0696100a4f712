#pragma once

#include <cstdint>
#include <memory>

#include "headrace/base/buffer.h"

namespace headrace::image {

struct Size {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Size&) const = default;
};

struct Rect {
  int64_t top = 0;
  int64_t left = 0;
  Size size;

  int64_t bottom() const { return top + size.height; }
  int64_t right() const { return left + size.width; }
  Rect moved_by(const Rect& outer) const { return {top + outer.top, left + outer.left, size}; }
  bool lies_within(Size bounds) const {
    return top >= 0 && left >= 0 && bottom() <= bounds.height && right() <= bounds.width;
  }

  bool operator==(const Rect&) const = default;
};

// A view of interleaved pixels.
struct Pixels {
  uint8_t* row(int64_t y) const { return data + y * stride; }
  size_t row_bytes() const { return size.width * pixel_bytes; }
  Pixels window(const Rect& rect) const {
    return {row(rect.top) + rect.left * pixel_bytes, stride, rect.size, pixel_bytes, readable_end};
  }

  uint8_t* data = nullptr;
  size_t stride = 0;
  Size size;
  size_t pixel_bytes = 0;
  const uint8_t* readable_end = nullptr;  // Kernels may read past a row's end, but not past this.
};

inline Pixels packed_pixels(const void* data, Size size, size_t pixel_bytes) {
  auto* bytes = static_cast<uint8_t*>(const_cast<void*>(data));
  const size_t stride = size.width * pixel_bytes;
  return {bytes, stride, size, pixel_bytes, bytes + size.height * stride};
}

// Memory for one image after another, which stays in the processor's cache.
class Canvas {
 public:
  // Kernels may touch this many bytes past the last row.
  static constexpr size_t kSlack = 64;

  // Spoils the pixels that it gave before. Rows are `gap` bytes apart.
  Pixels take(Size size, size_t pixel_bytes, size_t gap = 0) {
    const size_t stride = size.width * pixel_bytes + gap;
    const size_t bytes = size.height * stride + kSlack;
    if (!buffer_ || buffer_->size() < bytes) {
      buffer_.reset();
      buffer_ = std::make_unique<Buffer>(bytes);
    }
    auto* data = reinterpret_cast<uint8_t*>(buffer_->data());
    return {data, stride, size, pixel_bytes, data + bytes};
  }

 private:
  std::unique_ptr<Buffer> buffer_;
};

}  // namespace headrace::image
