#include "headrace/ops/image/route.h"

namespace headrace::image {

void Route::crop(Rect rect, const Border& border) {
  const bool is_inside = rect.lies_within(size());
  if (!is_inside && !only_crops()) passes_.emplace_back(size());
  Pass& pass = passes_.back();
  if (pass.mirrors) rect.left = size().width - rect.right();
  if (pass.upends) rect.top = size().height - rect.bottom();
  if (!is_inside) {
    pass.kept = rect;
    pass.border = &border;
  } else if (only_crops()) {
    pass.window = rect.moved_by(pass.window);
    pass.scaled = pass.kept.size = rect.size;
  } else {
    pass.kept = rect.moved_by(pass.kept);
  }
}

void Route::resize(Size size, Filter filter) {
  const auto [height, width] = this->size();
  if (size == this->size()) return;
  // Bicubic overshoots are clipped between the two axes, so it shows which goes first. These are
  // the cases in which Pillow 13 begins with the height.
  if (filter == Filter::kBicubic && size.width != width && size.height < height &&
      height - size.height > 2 * (width - size.width)) {
    resize({size.height, width}, filter);
  }
  // Rounding makes the resize of a flipped image differ from the flip of a resized one.
  if (!only_crops() || passes_.back().mirrors || passes_.back().upends)
    passes_.emplace_back(this->size());
  Pass& pass = passes_.back();
  pass.scaled = pass.kept.size = size;
  pass.filter = filter;
}

}  // namespace headrace::image
