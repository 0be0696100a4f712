#pragma once

#include "headrace/base/function_ref.h"
#include "headrace/data/dtype.h"
#include "headrace/ops/image/route.h"

namespace headrace::image {

struct PixelType {
  size_t bytes() const { return channels * item_size(dtype); }

  DType dtype;
  size_t channels;
};

// Gives a window of a pass's input. It is asked once, for no more than the pass needs.
using Fetch = FunctionRef<Pixels(const Rect& window)>;

// Takes each row of a pass's result, before any flip.
using RowSink = FunctionRef<void(int64_t y, const uint8_t* row)>;

// Carries out passes, one at a time.
class Renderer {
 public:
  void render(const Pass& pass, PixelType type, Fetch fetch, RowSink sink);

 private:
  void pick(const Pass& pass, PixelType type, Fetch fetch, RowSink sink);
  void resample_bytes(const Pass& pass, size_t channels, Fetch fetch, RowSink sink);
  void resample_floats(const Pass& pass, size_t channels, Fetch fetch, RowSink sink);

  Canvas narrowed_;  // After the horizontal half of a resize.
  Canvas rows_;
};

}  // namespace headrace::image
