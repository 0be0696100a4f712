#include <charconv>

#include "headrace/base/bytes.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/table/items.h"
#include "headrace/ops/table/table_kernels.h"

namespace headrace::ops {
namespace {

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

  // Hashed categories have eight digits, which are parsed many at a time.
  void parse_all(std::span<const std::string_view> texts, const uint8_t* present,
                 uint64_t* all_numbers) const {
    constexpr size_t kRun = 256;
    std::array<uint8_t, kRun> all_present;
    all_present.fill(1);
    for (size_t first = 0; first < texts.size(); first += kRun) {
      uint64_t* numbers = all_numbers + first;
      const auto run = texts.subspan(first, std::min(kRun, texts.size() - first));
      const uint8_t* flags = present != nullptr ? present + first : all_present.data();
      const bool has_others = fetch_eight_digits(run, flags, numbers);
      const bool has_failed =
          parse_eight_digits(numbers, run.size()) > std::min<uint64_t>(greatest_, UINT32_MAX);
      for (size_t i = 0; (has_others || has_failed) && i < run.size(); ++i) {
        if (has_failed || run[i].size() != 8) numbers[i] = flags[i] != 0 ? parse(run[i]) : 0;
      }
    }
  }

  // Zeros stand for texts of any other length. True if one of those is present.
  static bool fetch_eight_digits(std::span<const std::string_view> texts, const uint8_t* present,
                                 uint64_t* __restrict words) {
    const auto zeros = reinterpret_cast<uintptr_t>("00000000");
    size_t others = 0;
    for (size_t i = 0; i < texts.size(); ++i) {
      const size_t is_eight = texts[i].size() == 8 ? 1 : 0;
      // A branch would be mispredicted.
      const uintptr_t from =
          zeros ^ ((reinterpret_cast<uintptr_t>(texts[i].data()) ^ zeros) & -is_eight);
      words[i] = load<uint64_t>(reinterpret_cast<const char*>(from));
      others |= present[i] & ~is_eight;
    }
    return others != 0;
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
