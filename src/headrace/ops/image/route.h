#pragma once

#include <vector>

#include "headrace/ops/image/pixels.h"

namespace headrace::image {

enum class Filter : uint8_t { kNearest, kBilinear, kBicubic };

// What lies beyond an image's edge, as numpy.pad names it.
struct Border {
  enum class Kind : uint8_t { kConstant, kEdge, kReflect, kSymmetric };

  Kind kind = Kind::kConstant;
  std::vector<double> fill = {0};  // One value, or one for each channel.
  const char* fill_name = "fill";
};

// One trip over the pixels: take a window, scale it, keep a part of that, and flip.
struct Pass {
  explicit Pass(Size input) : window{0, 0, input}, scaled(input), kept{0, 0, input} {}

  bool resizes() const { return scaled != window.size; }
  bool pads() const { return border != nullptr; }

  Rect window;
  Size scaled;
  Filter filter = Filter::kNearest;
  Rect kept;                       // It may reach past the edges if the pass pads.
  const Border* border = nullptr;  // Only a pass that does not resize pads.
  bool mirrors = false;
  bool upends = false;
};

// Folds the moves of one image into as few passes as give the same bytes as one pass for each.
class Route {
 public:
  explicit Route(Size input) : passes_{Pass(input)} {}

  Size size() const { return passes_.back().kept.size; }
  const std::vector<Pass>& passes() const { return passes_; }

  // `border` must outlive the route; it matters only if `rect` reaches past the edges.
  void crop(Rect rect, const Border& border);
  void resize(Size size, Filter filter);
  void mirror() { passes_.back().mirrors = !passes_.back().mirrors; }
  void upend() { passes_.back().upends = !passes_.back().upends; }

 private:
  bool only_crops() const { return !passes_.back().resizes() && !passes_.back().pads(); }

  std::vector<Pass> passes_;
};

}  // namespace headrace::image
