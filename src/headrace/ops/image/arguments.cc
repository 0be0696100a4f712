#include "headrace/ops/image/arguments.h"

#include <algorithm>
#include <set>

#include "headrace/data/convert.h"

namespace headrace::ops {

std::vector<double> parse_numbers(const Json& arguments, const char* key) {
  std::vector<double> numbers;
  for (const Json& number : arguments.at(key).as_list()) numbers.push_back(number.as_number());
  if (numbers.empty()) fail(ErrorKind::kValue, key, " needs at least one number");
  return numbers;
}

size_t parse_choice(const Json& arguments, const char* key,
                    std::initializer_list<std::string_view> names) {
  const std::string& name = arguments.at(key).as_string();
  if (const auto* found = std::ranges::find(names, name); found != names.end())
    return found - names.begin();
  std::string all;
  for (const std::string_view each : names) all += concat(all.empty() ? "" : ", ", quote(each));
  fail(ErrorKind::kValue, key, " must be one of ", all, ", not ", quote(name));
}

bool parse_layout(const Json& arguments) {
  return parse_choice(arguments, "layout", {"HWC", "CHW"}) == 1;
}

void check_masks(const std::vector<std::string>& masks, const Fields& images) {
  if (!masks.empty() && images.from.empty())
    fail(ErrorKind::kValue, "masks are keys of a dict, so `field` must be one too");
  if (is_masked(images, masks) || std::set(masks.begin(), masks.end()).size() < masks.size())
    fail(ErrorKind::kValue, "a mask cannot be named twice, nor as `field` or `to`");
}

bool is_masked(const Fields& fields, const std::vector<std::string>& masks) {
  return std::ranges::find_first_of(masks, fields.from) != masks.end() ||
         std::ranges::find_first_of(masks, fields.to) != masks.end();
}

std::string make_pixel(const std::vector<double>& values, size_t channels, DType dtype,
                       std::string_view name) {
  if (values.size() != 1 && values.size() != channels) {
    fail(ErrorKind::kValue, "`", name, "` has ", values.size(),
         " values, but the number of channels is ", channels);
  }
  const Converter narrow = converter(DType::kFloat64, dtype);
  const Converter widen = converter(dtype, DType::kFloat64);
  std::string pixel(channels * item_size(dtype), '\0');
  for (size_t channel = 0; channel < channels; ++channel) {
    const double value = values[channel % values.size()];
    char* item = &pixel[channel * item_size(dtype)];
    narrow(reinterpret_cast<const char*>(&value), item, 1);
    double back = 0;
    widen(item, reinterpret_cast<char*>(&back), 1);
    if (!is_float(dtype) && back != value) {
      fail(ErrorKind::kValue, "`", name, "` is ", Json(value).describe(),
           ", which does not fit in ", dtype_name(dtype));
    }
  }
  return pixel;
}

}  // namespace headrace::ops
