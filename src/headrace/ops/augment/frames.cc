#include "headrace/ops/augment/frames.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace headrace::ops::augment {

Frames image_frames(ShapeView shape, bool channels_first) {
  Frames frames{};
  if (shape.size() == 2) {
    frames.extent = {static_cast<size_t>(shape[0]), static_cast<size_t>(shape[1]), 1};
  } else if (shape.size() > 2) {
    const auto last = [&](size_t axis) { return static_cast<size_t>(shape.last(3)[axis]); };
    frames.leading = shape.first(shape.size() - 3);
    frames.extent =
        channels_first ? Extent{last(1), last(2), last(0)} : Extent{last(0), last(1), last(2)};
  }
  const size_t channels = frames.extent.channels;
  if (channels != 1 && channels != 3 && channels != 4) {
    fail(ErrorKind::kValue, "expected an image in the layout HW, or ",
         channels_first ? "CHW" : "HWC", " with 1, 3 or 4 channels, not the shape ",
         describe_shape(shape));
  }
  if (frames.extent.pixels() == 0)
    fail(ErrorKind::kValue, "an image of shape ", describe_shape(shape), " has no pixels");
  return frames;
}

Frames mask_frames(ShapeView shape, const Frames& image) {
  const size_t height = image.extent.height;
  const size_t width = image.extent.width;
  for (const size_t axis : {image.leading.size(), size_t{0}}) {
    if ((shape.size() == axis + 2 || shape.size() == axis + 3) &&
        std::ranges::equal(shape.first(axis), image.leading.first(axis)) &&
        static_cast<size_t>(shape[axis]) == height &&
        static_cast<size_t>(shape[axis + 1]) == width) {
      return {shape.first(axis), {height, width, item_count(shape.subspan(axis + 2))}};
    }
  }
  fail(ErrorKind::kValue, "a mask of shape ", describe_shape(shape), " does not fit an image of ",
       height, " by ", width, " pixels",
       image.leading.empty() ? "" : " with the leading axes " + describe_shape(image.leading));
}

Fields mask_fields(const Json& arguments, const Fields& images) {
  const Json* keys = arguments.find("masks");
  Fields masks(Json::Dict{{"field", keys != nullptr ? *keys : Json()}});
  check_masks(masks.from, images);
  return masks;
}

Fields one_field(const std::string& key) { return Fields(Json::Dict{{"field", Json::List{key}}}); }

const ArrayColumn& first_field(const Fields& fields, const Column& input) {
  return expect_array(fields.from.empty() ? input : *expect_dict(input).at(fields.from[0]));
}

void fill_pixels(char* to, size_t count, std::string_view pixel) {
  const size_t bytes = count * pixel.size();
  if (bytes == 0) return;
  std::memcpy(to, pixel.data(), pixel.size());
  for (size_t done = pixel.size(); done < bytes; done *= 2)
    std::memcpy(to + done, to, std::min(done, bytes - done));
}

void for_each_frame(const std::vector<size_t>& counts, size_t bytes, Workspace& workspace,
                    FunctionRef<void(size_t, size_t)> work) {
  std::vector<size_t> starts(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  workspace.parallel_for(starts.back(), bytes, [&](size_t begin, size_t end) {
    for (size_t frame = begin; frame < end; ++frame) {
      const size_t row = std::ranges::upper_bound(starts, frame) - starts.begin() - 1;
      work(row, frame - starts[row]);
    }
  });
}

void for_each_run(const Box& box, const Extent& extent, bool channels_first,
                  FunctionRef<void(size_t, size_t, size_t)> work) {
  const size_t pixel = channels_first ? 1 : extent.channels;
  for (size_t plane = 0; plane < (channels_first ? extent.channels : 1); ++plane) {
    for (size_t y = box.top; y < box.top + box.height; ++y)
      work(((plane * extent.height + y) * extent.width + box.left) * pixel, box.width * pixel,
           plane);
  }
}

const ArrayColumn& expect_pixels(const Column& column) {
  const ArrayColumn& array = expect_array(column);
  if (array.dtype != DType::kUInt8 && !is_float(array.dtype))
    fail(ErrorKind::kType, "expected uint8 or floats, not ", describe(array));
  return array;
}

}  // namespace headrace::ops::augment
