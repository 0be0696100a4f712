#include <algorithm>
#include <limits>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/table/items.h"
#include "headrace/ops/table/table_kernels.h"

namespace headrace::ops {
namespace {

// The results of `function` for each item, in the same type.
template <class T, class Function>
ColumnPtr map_each(const ArrayColumn& input, Workspace& workspace, const Function& function) {
  const auto run = [&](const char* __restrict from, char* __restrict to, size_t count) {
    const Function local = function;  // Whose captures the stores cannot touch.
    for (size_t at = 0; at < count * sizeof(T); at += sizeof(T))
      store<T>(to + at, local(load<T>(from + at)));
  };
  return map_items(input, input.dtype, workspace, run);
}

class Modulus final : public ValueKernel {
 public:
  static constexpr std::string_view kName = "Modulus";

  explicit Modulus(const Json& arguments) : modulus_(arguments.at("m").as_int()) {
    if (modulus_ <= 0) fail(ErrorKind::kValue, "`m` must be positive, not ", modulus_);
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, const uint8_t* /*present*/,
                      Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    // Python's empty list passes for floats.
    if (input.shapes.total_items() == 0) return reshaped(values, input.shapes);
    if (!is_integer(input.dtype))
      fail(ErrorKind::kType, "expected integers, not ", describe(input));
    ColumnPtr result;
    visit_numeric(input.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) result = remainders<T>(values, workspace);
    });
    return result;
  }

  template <class T>
  ColumnPtr remainders(const ColumnPtr& values, Workspace& workspace) const {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    if (std::is_signed_v<T> && !std::in_range<T>(modulus_ - 1))
      fail(ErrorKind::kValue, "remainders of ", modulus_, " do not fit in ", describe(input));
    const auto m = static_cast<uint64_t>(modulus_);
    if (sizeof(T) == sizeof(uint64_t) && m >> 32 == 0) {
      const ColumnPtr items = packed(values, workspace);
      const std::span from = flat_items<uint64_t>(items);
      ArrayBuilder output = result_like(input, input.dtype, workspace);
      if (from[0] >> 32 == 0 && short_remainders(from.data(), output.row_as<uint64_t>(0),
                                                 from.size(), static_cast<uint32_t>(m))) {
        return output.finish();
      }
    }
    // Within 32 bits, two multiplications do for the division (Lemire, Kaser and Kurz, 2019).
    return map_each<T>(input, workspace, [m, inverse = UINT64_MAX / m + 1](T item) {
      const auto bits = static_cast<uint64_t>(item);  // NOLINT(bugprone-signed-char-misuse)
      if ((bits | m) >> 32 == 0) return static_cast<T>(__uint128_t{bits * inverse} * m >> 64);
      return static_cast<T>(std::cmp_less(item, 0) ? m - 1 - ~bits % m : bits % m);
    });
  }

  const int64_t modulus_;
};

class Clip final : public ValueKernel {
 public:
  static constexpr std::string_view kName = "Clip";

  explicit Clip(const Json& arguments)
      : low_(arguments.at("min")),
        high_(arguments.at("max")),
        has_float_bound_(std::holds_alternative<double>(low_.value()) ||
                         std::holds_alternative<double>(high_.value())) {}

 private:
  ColumnPtr transform(const ColumnPtr& values, const uint8_t* /*present*/,
                      Workspace& workspace) const override {
    const DType given = values->as<ArrayColumn>()->dtype;
    const bool is_half = is_float(given) && item_size(given) == 2;
    DType dtype = given;
    if (is_half) {
      dtype = DType::kFloat32;
    } else if (has_float_bound_ && !is_float(given)) {
      dtype = DType::kFloat64;
    } else if (given == DType::kBool) {
      dtype = DType::kInt64;
    }
    const ColumnPtr input = dtype == given ? values : packed_as(values, dtype, workspace);
    ColumnPtr result;
    visit_numeric(dtype, [&]<class T>(T) {
      if constexpr (std::is_arithmetic_v<T>) result = clipped<T>(expect_array(*input), workspace);
    });
    return is_half ? packed_as(result, given, workspace) : result;
  }

  template <class T>
  ColumnPtr clipped(const ArrayColumn& input, Workspace& workspace) const {
    const T low = bound<T>(low_, true, input.dtype);
    const T high = bound<T>(high_, false, input.dtype);
    // In this order of arguments, NaN stays.
    return map_each<T>(input, workspace, [low, high](T item) {
      const T raised = item < low ? low : item;
      return raised > high ? high : raised;
    });
  }

  template <class T>
  static T bound(const Json& given, bool is_low, DType dtype) {
    using Range = std::numeric_limits<T>;
    if constexpr (std::is_floating_point_v<T>) {
      if (given.is_null()) return is_low ? -Range::infinity() : Range::infinity();
      return static_cast<T>(given.as_number());
    } else {
      if (!given.is_null() && std::in_range<T>(given.as_int()))
        return static_cast<T>(given.as_int());
      if (!given.is_null() && (given.as_int() < 0) != is_low)
        fail(ErrorKind::kValue, "the bound ", given.as_int(), " does not fit in ",
             dtype_name(dtype));
      return is_low ? Range::min() : Range::max();
    }
  }

  const Json low_;
  const Json high_;
  const bool has_float_bound_;
};

// Floats keep their type; all else becomes float32.
class Log1p final : public ValueKernel {
 public:
  static constexpr std::string_view kName = "Log1p";

  explicit Log1p(const Json& /*arguments*/) {}

 private:
  ColumnPtr transform(const ColumnPtr& values, const uint8_t* /*present*/,
                      Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    const DType dtype = is_float(input.dtype) ? input.dtype : DType::kFloat32;
    const Converter widen = converter(input.dtype, DType::kFloat64);
    const Converter narrow = converter(DType::kFloat64, dtype);
    const ColumnPtr items = input.shapes.rank() == 0 ? packed(values, workspace) : values;
    const auto map = [&](const char* from, char* to, size_t count) {
      std::array<double, 512> wide;
      char* const bytes = reinterpret_cast<char*>(wide.data());
      for (size_t done = 0; done < count; done += wide.size()) {
        const size_t run = std::min(wide.size(), count - done);
        widen(from + done * item_size(input.dtype), bytes, run);
        log1p_in_place(wide.data(), run);
        narrow(bytes, to + done * item_size(dtype), run);
      }
    };
    return map_items(*items->as<ArrayColumn>(), dtype, workspace, map);
  }
};

// field, m.
const Registration kModulus(Modulus::kName, construct_value_stage<Modulus>);

// field, min, max: numbers or null.
const Registration kClip(Clip::kName, construct_value_stage<Clip>);

// field.
const Registration kLog1p(Log1p::kName, construct_value_stage<Log1p>);

}  // namespace
}  // namespace headrace::ops
