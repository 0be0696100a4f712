#include "headrace/ops/image/finish.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "headrace/data/convert.h"
#include "headrace/ops/image/arguments.h"

namespace headrace::image {
namespace {

constexpr size_t kByteValues = 256;

// A row's pixels in the order in which they are written.
struct Walk {
  Walk(const uint8_t* row, size_t width, size_t pixel_bytes, bool mirrors)
      : first(mirrors ? row + (width - 1) * pixel_bytes : row),
        step(static_cast<ptrdiff_t>(pixel_bytes) * (mirrors ? -1 : 1)),
        count(static_cast<ptrdiff_t>(width)) {}

  const uint8_t* first;
  ptrdiff_t step;
  ptrdiff_t count;
};

// kBytes is the size of an item, or zero if only `bytes` knows it.
template <size_t kBytes>
void copy_items(Walk from, size_t bytes, uint8_t* to, size_t to_step) {
  if (kBytes > 0) bytes = kBytes;
  for (ptrdiff_t x = 0; x < from.count; ++x)
    std::memcpy(to + x * to_step, from.first + x * from.step, bytes);
}

template <class Item>
void look_up_three(Walk from, const Normalization& normalization, uint8_t* to, size_t pixel_step,
                   size_t channel_step) {
  const auto* red = reinterpret_cast<const Item*>(normalization.table(0));
  const auto* green = reinterpret_cast<const Item*>(normalization.table(1));
  const auto* blue = reinterpret_cast<const Item*>(normalization.table(2));
#pragma GCC unroll 4
  for (ptrdiff_t x = 0; x < from.count; ++x, to += pixel_step) {
    const uint8_t* pixel = from.first + x * from.step;
    const std::array<Item, 3> items = {red[pixel[0]], green[pixel[1]], blue[pixel[2]]};
    std::memcpy(to, items.data(), sizeof(Item));
    std::memcpy(to + channel_step, &items[1], sizeof(Item));
    std::memcpy(to + 2 * channel_step, &items[2], sizeof(Item));
  }
}

template <class Item>
void look_up_channels(Walk from, const Normalization& normalization, uint8_t* to, size_t pixel_step,
                      size_t channel_step) {
  const auto channels = static_cast<size_t>(std::abs(from.step));
  if (channels == 3) return look_up_three<Item>(from, normalization, to, pixel_step, channel_step);
  for (size_t channel = 0; channel < channels; ++channel, to += channel_step) {
    const auto* table = reinterpret_cast<const Item*>(normalization.table(channel));
    const uint8_t* const first = from.first + channel;
    for (ptrdiff_t x = 0; x < from.count; ++x)
      std::memcpy(to + x * pixel_step, &table[first[x * from.step]], sizeof(Item));
  }
}

}  // namespace

Normalization::Normalization(const Json& arguments)
    : means_(ops::parse_numbers(arguments, "mean")),
      deviations_(ops::parse_numbers(arguments, "std")),
      scale_(arguments.at("scale").as_number()),
      dtype_(parse_dtype(arguments.at("dtype").as_string())),
      is_planar_(ops::parse_layout(arguments)) {
  if (dtype_ != DType::kUInt8 && (!is_float(dtype_) || dtype_ == DType::kFloat64)) {
    fail(ErrorKind::kType, "dtype must be float32, float16, bfloat16 or uint8, not ",
         dtype_name(dtype_));
  }
  const size_t channels = std::max(means_.size(), deviations_.size());
  for (std::vector<double>* values : {&means_, &deviations_}) {
    if (values->size() == 1) values->assign(channels, double{values->front()});
    if (values->size() != channels)
      fail(ErrorKind::kValue, "mean and std must each have one value, or one for each channel");
  }
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!is_finite(scale_) || !std::ranges::all_of(means_, is_finite) ||
      !std::ranges::all_of(deviations_, is_finite) || std::ranges::count(deviations_, 0.0) > 0) {
    fail(ErrorKind::kValue, "mean, std and scale must be finite, and std cannot be zero");
  }
  tables_.resize(channels * kByteValues * item_size(dtype_));
  std::array<double, kByteValues> values{};
  for (size_t channel = 0; channel < channels; ++channel) {
    std::iota(values.begin(), values.end(), 0.0);
    apply(values.data(), values.size(), channel, const_cast<uint8_t*>(table(channel)));
  }
}

void Normalization::check(size_t channels) const {
  if (means_.size() == 1 || means_.size() == channels) return;
  fail(ErrorKind::kValue, "mean and std are for ", means_.size(), " channels, but the image has ",
       channels, "; channels come last");
}

void Normalization::apply(double* values, size_t count, size_t channel, uint8_t* to) const {
  const double mean = means_[channel % means_.size()];
  const double deviation = deviations_[channel % means_.size()];
  for (size_t i = 0; i < count; ++i) values[i] = (values[i] * scale_ - mean) / deviation;
  if (dtype_ == DType::kUInt8)
    std::transform(values, values + count, values, [](double value) { return std::rint(value); });
  converter(DType::kFloat64, dtype_)(reinterpret_cast<const char*>(values),
                                     reinterpret_cast<char*>(to), count);
}

const uint8_t* Normalization::table(size_t channel) const {
  return tables_.data() + (means_.size() == 1 ? 0 : channel) * kByteValues * item_size(dtype_);
}

RowWriter::RowWriter(const Pass& pass, PixelType type, const Normalization* normalization,
                     void* image)
    : pass_(pass),
      type_(type),
      normalization_(normalization),
      image_(static_cast<uint8_t*>(image)) {
  const size_t item = item_size(normalization ? normalization->dtype() : type.dtype);
  const bool is_planar = normalization != nullptr && normalization->is_planar();
  pixel_step_ = is_planar ? item : item * type.channels;
  channel_step_ = is_planar ? item * pass.kept.size.height * pass.kept.size.width : item;
}

void RowWriter::operator()(int64_t y, const uint8_t* row) {
  const auto [height, width] = pass_.kept.size;
  uint8_t* const to = image_ + (pass_.upends ? height - 1 - y : y) * width * pixel_step_;
  if (normalization_ == nullptr) return copy(row, to);
  type_.dtype == DType::kUInt8 ? look_up(row, to) : compute(row, to);
}

void RowWriter::copy(const uint8_t* row, uint8_t* to) const {
  const size_t bytes = pixel_step_;
  if (!pass_.mirrors) {
    std::memcpy(to, row, pass_.kept.size.width * bytes);
    return;
  }
  const auto each = bytes == 1 ? copy_items<1> : bytes == 3 ? copy_items<3> : copy_items<0>;
  each(Walk(row, pass_.kept.size.width, bytes, true), bytes, to, bytes);
}

void RowWriter::look_up(const uint8_t* row, uint8_t* to) const {
  const size_t item = item_size(normalization_->dtype());
  const auto each = item == 4   ? look_up_channels<uint32_t>
                    : item == 2 ? look_up_channels<uint16_t>
                                : look_up_channels<uint8_t>;
  each(Walk(row, pass_.kept.size.width, type_.channels, pass_.mirrors), *normalization_, to,
       pixel_step_, channel_step_);
}

void RowWriter::compute(const uint8_t* row, uint8_t* to) {
  const size_t width = pass_.kept.size.width;
  const size_t items = width * type_.channels;
  const size_t item = item_size(normalization_->dtype());
  values_.resize(items + 2 * width);
  double* const plane = values_.data() + items;
  auto* const results = reinterpret_cast<uint8_t*>(plane + width);
  converter(type_.dtype, DType::kFloat64)(reinterpret_cast<const char*>(row),
                                          reinterpret_cast<char*>(values_.data()), items);
  for (size_t channel = 0; channel < type_.channels; ++channel, to += channel_step_) {
    for (size_t x = 0; x < width; ++x) plane[x] = values_[x * type_.channels + channel];
    normalization_->apply(plane, width, channel, results);
    const auto each = item == 4 ? copy_items<4> : copy_items<0>;
    each(Walk(results, width, item, pass_.mirrors), item, to, pixel_step_);
  }
}

}  // namespace headrace::image
