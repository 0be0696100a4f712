#pragma once

#include <string>
#include <vector>

#include "headrace/ops/image/arguments.h"

// How the augmentations see an array: as frames of pixels.
namespace headrace::ops::augment {

struct Extent {
  size_t pixels() const { return height * width; }
  size_t items() const { return pixels() * channels; }

  size_t height;
  size_t width;
  size_t channels;
};

struct Frames {
  ShapeView leading;  // The axes that count the frames.
  Extent extent;
  size_t count() const { return item_count(leading); }
};

struct Box {
  size_t top = 0;
  size_t left = 0;
  size_t height = 0;
  size_t width = 0;
};

// Takes `shape` for HW, or for ...HWC or ...CHW with 1, 3 or 4 channels.
Frames image_frames(ShapeView shape, bool channels_first = false);

// Takes `shape` for HW or HWC of the image's size, with the image's leading axes or with none.
Frames mask_frames(ShapeView shape, const Frames& image);

// The keys under "masks", which are changed in place.
Fields mask_fields(const Json& arguments, const Fields& images);

// The field `key`, changed in place.
Fields one_field(const std::string& key);

// The values of the first of `fields`.
const ArrayColumn& first_field(const Fields& fields, const Column& input);

void fill_pixels(char* to, size_t count, std::string_view pixel);

// Calls `work(row, frame)` for each of the `counts[row]` frames of each row, in parallel.
void for_each_frame(const std::vector<size_t>& counts, size_t bytes, Workspace& workspace,
                    FunctionRef<void(size_t, size_t)> work);

// Calls `work(offset, items, channel)` for each run of a frame's items that lies in the box.
void for_each_run(const Box& box, const Extent& extent, bool channels_first,
                  FunctionRef<void(size_t, size_t, size_t)> work);

// An array of uint8 or floats.
const ArrayColumn& expect_pixels(const Column& column);

}  // namespace headrace::ops::augment
