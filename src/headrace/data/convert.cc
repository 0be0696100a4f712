#include "headrace/data/convert.h"

#include <cmath>
#include <limits>

#include "headrace/base/bytes.h"

namespace headrace {
namespace {

template <class T>
auto arithmetic_value(T item) {
  if constexpr (std::is_same_v<T, Flag>) {
    return static_cast<uint8_t>(item.byte != 0);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return item;
  } else {
    return item.widen();
  }
}

template <class To, class From>
To convert_value(From value) {
  if constexpr (std::is_same_v<To, Flag>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_same_v<To, Float16>) {
    return Float16::from(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16::from(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Range = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Range::min())) return Range::min();
    return value >= static_cast<From>(Range::max()) ? Range::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void convert_items(const char* __restrict from, char* __restrict to, size_t count) {
  if constexpr (std::is_same_v<From, To>) {
    copy_bytes(to, {from, count * sizeof(From)});
  } else {
    for (size_t i = 0; i < count; ++i) {
      const From item = load<From>(from + i * sizeof(From));
      store(to + i * sizeof(To), convert_value<To>(arithmetic_value(item)));
    }
  }
}

}  // namespace

Converter converter(DType from, DType to) {
  Converter chosen = nullptr;
  visit_numeric(from, [&]<class From>(From) {
    visit_numeric(to, [&]<class To>(To) { chosen = convert_items<From, To>; });
  });
  return chosen;
}

}  // namespace headrace
