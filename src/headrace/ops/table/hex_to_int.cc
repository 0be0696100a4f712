#include <charconv>

#include "headrace/base/bytes.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/table/items.h"

namespace headrace::ops {
namespace {

constexpr uint64_t each_byte(uint8_t byte) { return byte * uint64_t{0x0101010101010101}; }

// Sets the top bit of each byte that lies in the range. The bytes must be ASCII.
constexpr uint64_t bytes_within(uint64_t bytes, char low, char high) {
  return (bytes + each_byte(0x80 - low)) & ~(bytes + each_byte(0x7f - high));
}

// Hashed categories have eight digits, which are taken at once. False if one is no digit.
bool parse_eight_digits(const char* text, uint64_t& number) {
  const auto bytes = load<uint64_t>(text);
  const uint64_t letters = bytes_within(bytes | each_byte(0x20), 'a', 'f') & each_byte(0x80);
  const uint64_t valid = (letters | bytes_within(bytes, '0', '9')) & ~bytes & each_byte(0x80);
  uint64_t digits = __builtin_bswap64((bytes & each_byte(0x0f)) + (letters >> 7) * 9);
  digits = (digits | digits >> 4) & 0x00ff00ff00ff00ff;
  digits = (digits | digits >> 8) & 0x0000ffff0000ffff;
  number = (digits | digits >> 16) & 0xffffffff;
  return valid == each_byte(0x80);
}

class HexToInt final : public ValueKernel {
 public:
  static constexpr std::string_view kName = "HexToInt";

  explicit HexToInt(const Json& arguments)
      : dtype_(parse_dtype(arguments.at("dtype").as_string())),
        greatest_(UINT64_MAX >>
                  (64 - 8 * std::min<size_t>(8, item_size(dtype_)) + (is_signed(dtype_) ? 1 : 0))) {
    if (!is_integer(dtype_))
      fail(ErrorKind::kType, "HexToInt makes integers, not ", dtype_name(dtype_));
  }

 private:
  std::optional<DType> made_type() const override { return dtype_; }

  ColumnPtr transform(const ColumnPtr& values, const uint8_t* present,
                      Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    if (!is_string(input.dtype) && input.shapes.total_items() > 0) {
      fail(ErrorKind::kType, "expected hexadecimal text, not ", describe(input),
           "; if a CSV column was taken for numbers, give it the type str in `dtypes`");
    }
    std::vector<uint8_t> room;
    present = item_presence(input, present, room);
    const ColumnPtr texts = packed(values, workspace);
    ArrayBuilder output =
        result_like(input, item_size(dtype_) == 8 ? dtype_ : DType::kUInt64, workspace);
    parse_all(flat_items<std::string_view>(texts), present, output.row_as<uint64_t>(0));
    ColumnPtr numbers = output.finish();
    return item_size(dtype_) == 8 ? numbers : packed_as(numbers, dtype_, workspace);
  }

  void parse_all(std::span<const std::string_view> texts, const uint8_t* present,
                 uint64_t* __restrict numbers) const {
    static constexpr std::string_view kZero = "00000000";
    for (size_t i = 0; i < texts.size(); ++i) {
      const std::array choices = {&kZero, &texts[i]};  // A branch would often be mispredicted.
      const std::string_view text = *choices[present == nullptr ? 1 : present[i]];
      uint64_t number = 0;
      if (text.size() != 8 || !parse_eight_digits(text.data(), number) || number > greatest_)
        number = parse(text);
      numbers[i] = number;
    }
  }

  uint64_t parse(std::string_view text) const {
    const bool has_prefix = text.starts_with("0x") || text.starts_with("0X");
    const char* end = text.data() + text.size();
    uint64_t number = 0;
    const auto [stop, error] = std::from_chars(text.data() + (has_prefix ? 2 : 0), end, number, 16);
    if (stop != end || error == std::errc::invalid_argument)
      fail(ErrorKind::kValue, quote(text), " is not a hexadecimal number");
    if (error != std::errc() || number > greatest_) {
      fail(ErrorKind::kValue, "the hexadecimal number ", quote(text), " does not fit in ",
           dtype_name(dtype_),
           error == std::errc() ? "; pass a wider `dtype`, such as uint64" : "");
    }
    return number;
  }

  const DType dtype_;
  const uint64_t greatest_;
};

// field, dtype.
const Registration kHexToInt(HexToInt::kName, construct_value_stage<HexToInt>);

}  // namespace
}  // namespace headrace::ops
