#pragma once

#include "headrace/base/json.h"
#include "headrace/data/column.h"
#include "headrace/ops/image/decode.h"

namespace headrace::ops {

// Turns the strings that TensorFlow Datasets stores for an image or an encoded tensor into arrays.
class TfdsCodec {
 public:
  // From "encoding" ("bytes", "zlib" or "image"), and an item's "dtype" and "shape", in which any
  // dimension may be free. With "flat", a row's items may differ in shape: the result is then a
  // dict of their "numbers", joined, and their "shapes".
  explicit TfdsCodec(const Json& description);

  // The mode in which DecodeImage gives the same pixels, if there is one.
  std::optional<image::Mode> image_mode() const;

  // The axes of `strings` stay in front of the item's own. `shapes`, if not null, has the int64
  // shape of each string's item.
  ColumnPtr decode(const ArrayColumn& strings, const ArrayColumn* shapes,
                   Workspace& workspace) const;

 private:
  enum class Encoding : uint8_t { kBytes, kZlib, kImage };
  struct Item;

  void measure(Item& item, Workspace& workspace) const;
  void measure_tensor(Item& item, Workspace& workspace) const;
  void write_image(const Item& item, image::Canvases& canvases) const;
  RowShapes stacked_shapes(const ArrayColumn& strings, std::span<const Item> items) const;

  static ColumnPtr listed_shapes(const ArrayColumn& strings, std::span<const Item> items,
                                 size_t rank, Workspace& workspace);

  Encoding encoding_;
  bool is_flat_;
  DType dtype_;
  Shape pattern_;
  image::DecodeOptions options_;
  Limit limit_ = Limits().record;
};

}  // namespace headrace::ops
