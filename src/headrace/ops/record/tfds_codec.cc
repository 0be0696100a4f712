#include "headrace/ops/record/tfds_codec.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstring>

#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/ops/image/codecs.h"

namespace headrace::ops {
namespace {

constexpr size_t kDeflateBestRatio = 1032;
constexpr size_t kCostOfDecoding = 16;  // For each byte, against that of copying one.

// The inflated size, or nothing if it exceeds `room`.
std::optional<size_t> inflate_into(std::string_view stream, char* target, size_t room) {
  if (std::max(stream.size(), room) > UINT32_MAX) fail_data("a zlib tensor is limited to 4 GiB");
  thread_local const auto state = std::make_unique<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_ZLIB;
  state->next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(stream.data()));
  state->avail_in = static_cast<uint32_t>(stream.size());
  state->next_out = reinterpret_cast<uint8_t*>(target);
  state->avail_out = static_cast<uint32_t>(room);
  const int status = isal_inflate_stateless(state.get());
  if (status == ISAL_OUT_OVERFLOW) return std::nullopt;
  if (status != ISAL_DECOMP_OK || state->block_state != ISAL_BLOCK_FINISH)
    fail_data("the zlib stream is damaged or cut short");
  return state->total_out;
}

[[noreturn]] void fail_misfit(DType dtype, ShapeView shape) {
  fail_data("the stored bytes are no ", dtype_name(dtype), " array of the shape ",
            describe_shape(shape));
}

// Grey fills every colour, and a pair of channels is grey and alpha.
void copy_channels(const image::Pixels& pixels, size_t sample_bytes, size_t channels,
                   char* target) {
  const size_t stored = pixels.pixel_bytes / sample_bytes;
  if (stored != channels && stored != 1 && (stored != 4 || channels == 1))
    fail_data("the image has ", stored, " channels, not ", channels);
  for (int64_t y = 0; y < pixels.size.height; ++y) {
    const uint8_t* from = pixels.row(y);
    if (stored == channels) {
      std::memcpy(target, from, pixels.row_bytes());
      target += pixels.row_bytes();
      continue;
    }
    for (int64_t x = 0; x < pixels.size.width; ++x, from += pixels.pixel_bytes) {
      for (size_t channel = 0; channel < channels; ++channel, target += sample_bytes) {
        const size_t source = stored == 1 ? 0 : channel * (channels == 2 ? 3 : 1);
        std::memcpy(target, from + source * sample_bytes, sample_bytes);
      }
    }
  }
}

}  // namespace

struct TfdsCodec::Item {
  std::string_view stored;
  Shape shape;
  BufferPtr inflated;  // If set, `stored` lies in it and is raw.
  std::optional<image::EncodedImage> image;
  std::span<char> target;
};

TfdsCodec::TfdsCodec(const Json& description)
    : is_flat_(description.at("flat").as_bool()),
      dtype_(parse_dtype(description.at("dtype").as_string())) {
  const std::string& name = description.at("encoding").as_string();
  encoding_ = name == "image"  ? Encoding::kImage
              : name == "zlib" ? Encoding::kZlib
                               : Encoding::kBytes;
  for (const Json& size : description.at("shape").as_list()) pattern_.push_back(size.as_int());
  if (is_string(dtype_)) fail(ErrorKind::kValue, "only numbers are stored as raw bytes");
  if (encoding_ != Encoding::kImage) return;
  const int64_t channels = pattern_.size() == 3 ? pattern_[2] : 0;
  // A float32 image is a PNG with each number's bytes as RGBA.
  const bool is_known =
      dtype_ == DType::kFloat32
          ? channels == 1
          : (dtype_ == DType::kUInt8 || dtype_ == DType::kUInt16) && channels >= 1 && channels <= 4;
  if (!is_known) {
    fail(ErrorKind::kValue, "an image of ", dtype_name(dtype_), " and the shape ",
         describe_shape(pattern_), " cannot be decoded; decode_images=False keeps its file");
  }
  const bool has_alpha = channels % 2 == 0 || dtype_ == DType::kFloat32;
  options_.mode = has_alpha       ? image::Mode::kRgba
                  : channels == 1 ? image::Mode::kGrey
                                  : image::Mode::kRgb;
}

std::optional<image::Mode> TfdsCodec::image_mode() const {
  const bool is_plain =
      encoding_ == Encoding::kImage && dtype_ == DType::kUInt8 && pattern_[2] != 2;
  return is_plain ? std::optional(options_.mode) : std::nullopt;
}

void TfdsCodec::measure(Item& item, Workspace& workspace) const {
  if (encoding_ != Encoding::kImage) return measure_tensor(item, workspace);
  const image::Size size = item.image.emplace(item.stored, options_).size();
  item.shape = {size.height, size.width, pattern_[2]};
}

void TfdsCodec::measure_tensor(Item& item, Workspace& workspace) const {
  const auto agrees = [](int64_t size, int64_t declared) {
    return size >= 0 && (declared == kFreeDimension || size == declared);
  };
  if (!item.shape.empty() && !std::ranges::equal(item.shape, pattern_, agrees)) {
    fail_data("the stored shape ", describe_shape(item.shape), " is not ",
              describe_shape(pattern_));
  }
  const Shape wanted = item.shape.empty() ? pattern_ : item.shape;
  const size_t width = item_size(dtype_);
  if (encoding_ == Encoding::kZlib && std::ranges::count(wanted, kFreeDimension) == 0) {
    if (item_count(wanted) > item.stored.size() * kDeflateBestRatio / width)
      fail_misfit(dtype_, wanted);
    limit_.check(item_count(wanted) * width, "an inflated tensor");
    item.shape = wanted;
    return;
  }
  // Only inflating tells the free dimension.
  for (size_t room = 4 * item.stored.size() + 256; encoding_ == Encoding::kZlib; room *= 4) {
    room = std::min<size_t>(room, limit_.bytes());
    item.inflated = workspace.allocate(room);
    if (const auto size = inflate_into(item.stored, item.inflated->data(), room)) {
      item.stored = {item.inflated->data(), *size};
      break;
    }
    limit_.check(room + 1, "an inflated tensor");
  }
  if (item.stored.size() % width != 0 || !fit_shape(wanted, item.stored.size() / width, item.shape))
    fail_misfit(dtype_, wanted);
}

void TfdsCodec::write_image(const Item& item, image::Canvases& canvases) const {
  if (dtype_ == DType::kUInt16) {
    return copy_channels(image::decode_16_bit_png(item.stored, canvases[0]), sizeof(uint16_t),
                         pattern_[2], item.target.data());
  }
  copy_channels(item.image->decode({0, 0, item.image->size()}, canvases), 1,
                pattern_[2] * item_size(dtype_), item.target.data());
}

RowShapes TfdsCodec::stacked_shapes(const ArrayColumn& strings, std::span<const Item> items) const {
  Shape of_none = pattern_;
  std::ranges::replace(of_none, kFreeDimension, 0);
  RowShapes shapes;
  Shape shape;
  for (size_t row = 0; row < strings.rows; ++row) {
    const std::span<const Item> own = items.first(strings.shapes.items(row));
    items = items.subspan(own.size());
    if (is_flat_) {
      shape = {0};
      for (const Item& item : own) shape[0] += static_cast<int64_t>(item_count(item.shape));
      shapes.append(shape);
      continue;
    }
    const Shape& common = own.empty() ? of_none : own[0].shape;
    for (const Item& item : own) {
      if (item.shape == common) continue;
      fail_data("the sequence holds the shapes ", describe_shape(common), " and ",
                describe_shape(item.shape), ", which make no array",
                item.image ? "; decode_images=False keeps the files" : "");
    }
    shape.assign(strings.shapes[row].begin(), strings.shapes[row].end());
    shape.insert(shape.end(), common.begin(), common.end());
    shapes.append(shape);
  }
  return shapes;
}

ColumnPtr TfdsCodec::listed_shapes(const ArrayColumn& strings, std::span<const Item> items,
                                   size_t rank, Workspace& workspace) {
  RowShapes shapes;
  for (size_t row = 0; row < strings.rows; ++row)
    shapes.append(
        Shape{static_cast<int64_t>(strings.shapes.items(row)), static_cast<int64_t>(rank)});
  ArrayBuilder output(DType::kInt64, Form::kArray, std::move(shapes), workspace);
  auto next = items.begin();
  for (size_t row = 0; row < strings.rows; ++row) {
    for (size_t i = 0; i < strings.shapes.items(row); ++i, ++next)
      std::ranges::copy(next->shape, output.row_as<int64_t>(row) + i * rank);
  }
  return output.finish();
}

ColumnPtr TfdsCodec::decode(const ArrayColumn& strings, const ArrayColumn* shapes,
                            Workspace& workspace) const {
  std::vector<Item> items;
  items.reserve(strings.shapes.total_items());
  size_t stored_bytes = 0;
  for (size_t row = 0; row < strings.rows; ++row) {
    if (shapes != nullptr &&
        shapes->shapes.items(row) != strings.shapes.items(row) * pattern_.size())
      fail_data("the record does not hold one shape for each tensor");
    const char* sizes = shapes != nullptr ? shapes->row(row) : nullptr;
    for (const std::string_view stored : strings.strings(row)) {
      Item& item = items.emplace_back();
      item.stored = stored;
      stored_bytes += stored.size();
      for (size_t axis = 0; sizes != nullptr && axis < pattern_.size(); ++axis)
        item.shape.push_back(load<int64_t>(std::exchange(sizes, sizes + sizeof(int64_t))));
    }
  }
  const size_t cost = encoding_ == Encoding::kBytes ? 1 : kCostOfDecoding;
  const bool inflates_to_measure = encoding_ == Encoding::kZlib && shapes == nullptr &&
                                   std::ranges::count(pattern_, kFreeDimension) > 0;
  workspace.parallel_for(items.size(), inflates_to_measure ? stored_bytes * cost : 0,
                         [&](size_t begin, size_t end) {
                           for (size_t i = begin; i < end; ++i) measure(items[i], workspace);
                         });

  RowShapes stacked = stacked_shapes(strings, items);
  const Form form = stacked.rank() == 0 ? Form::kScalar : Form::kArray;
  ArrayBuilder output(dtype_, form, std::move(stacked), workspace);
  auto next = items.begin();
  for (size_t row = 0; row < strings.rows; ++row) {
    char* target = output.row(row);
    for (size_t i = 0; i < strings.shapes.items(row); ++i, ++next) {
      next->target = {target, item_count(next->shape) * item_size(dtype_)};
      target += next->target.size();
    }
  }
  workspace.parallel_for(items.size(), output.bytes() * cost, [&](size_t begin, size_t end) {
    image::Canvases canvases;
    for (const Item& item : std::span(items).subspan(begin, end - begin)) {
      check_stop();
      if (item.image) {
        write_image(item, canvases);
      } else if (encoding_ == Encoding::kBytes || item.inflated) {
        copy_bytes(item.target.data(), item.stored);
      } else if (inflate_into(item.stored, item.target.data(), item.target.size()) !=
                 item.target.size()) {
        fail_misfit(dtype_, item.shape);
      }
    }
  });
  if (!is_flat_) return output.finish();
  const auto both = std::make_shared<DictColumn>(strings.rows);
  both->set("numbers", output.finish());
  both->set("shapes", listed_shapes(strings, items, pattern_.size(), workspace));
  return both;
}

}  // namespace headrace::ops
