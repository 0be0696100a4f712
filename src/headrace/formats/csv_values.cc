#include "headrace/formats/csv_values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace headrace {
namespace {

bool is_decimal_digit(char at) { return at >= '0' && at <= '9'; }

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_decimal_digit));
  text.remove_prefix(digits.size());
  return digits;
}

bool take_one_of(std::string_view& text, char first, char second) {
  const bool found = text.starts_with(first) || text.starts_with(second);
  text.remove_prefix(found ? 1 : 0);
  return found;
}

bool is_word(std::string_view text, std::string_view lowercase) {
  return std::ranges::equal(text, lowercase, {}, [](char at) { return at | 0x20; });
}

}  // namespace

std::string_view without_padding(std::string_view cell) {
  while (cell.starts_with(' ') || cell.starts_with('\t')) cell.remove_prefix(1);
  while (cell.ends_with(' ') || cell.ends_with('\t')) cell.remove_suffix(1);
  return cell;
}

MissingMarks::MissingMarks(std::optional<std::vector<std::string>> marks)
    : marks_(marks.value_or(std::vector<std::string>{"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL",
                                                     "null", "None", "\\N", "?"})),
      has_empty_(is_listed("")),
      has_digits_(std::ranges::any_of(
          marks_, [](const auto& mark) { return std::ranges::any_of(mark, is_decimal_digit); })),
      is_default_(!marks) {}

bool MissingMarks::is_listed(std::string_view cell) const {
  return std::ranges::find(marks_, cell) != marks_.end();
}

NumberText::NumberText(std::string_view cell, char decimal_mark) {
  std::string_view rest = without_padding(cell);
  constexpr std::string_view kTypesetMinus = "\u2212";
  is_negative = rest.starts_with('-') || rest.starts_with(kTypesetMinus);
  has_plus = rest.starts_with('+');
  if (!take_one_of(rest, '-', '+') && is_negative) rest.remove_prefix(kTypesetMinus.size());
  unsigned_text = rest;
  whole = take_digits(rest);
  has_leading_zero = whole.size() > 1 && whole[0] == '0';
  const bool has_mark = take_one_of(rest, decimal_mark, decimal_mark);
  if (has_mark) fraction = take_digits(rest);
  if (whole.empty() && fraction.empty()) {
    if (!has_mark && (is_word(rest, "nan") || is_word(rest, "inf") || is_word(rest, "infinity")))
      sort = Sort::kNotFinite;
    return;
  }
  has_exponent = take_one_of(rest, 'e', 'E');
  const bool has_signed_exponent = has_exponent && take_one_of(rest, '-', '+');
  if ((has_exponent && take_digits(rest).empty()) || !rest.empty()) return;
  if (has_mark || has_signed_exponent) {
    sort = Sort::kDecimal;
  } else {
    sort = has_exponent ? Sort::kBareExponent : Sort::kInteger;
  }
}

std::optional<uint64_t> NumberText::magnitude() const {
  uint64_t value = 0;
  if (sort == Sort::kNone || has_exponent ||
      fraction.find_first_not_of('0') != std::string_view::npos ||
      std::from_chars(whole.data(), whole.data() + whole.size(), value).ec != std::errc()) {
    return std::nullopt;
  }
  return value;
}

bool NumberText::fits_int64() const {
  const std::optional<uint64_t> value = magnitude();
  return value && *value <= uint64_t{INT64_MAX} + (is_negative ? 1 : 0);
}

bool NumberText::is_exact_in_double() const {
  constexpr size_t kSafeDigits = 15;
  return sort != Sort::kInteger || whole.size() <= kSafeDigits ||
         magnitude().value_or(UINT64_MAX) <= uint64_t{1} << 53;
}

std::optional<double> NumberText::as_double() const {
  static constexpr std::array<double, 16> kPowers = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                     1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  if (sort == Sort::kNone) return std::nullopt;
  double value = 0;
  if (sort != Sort::kNotFinite && !has_exponent &&
      whole.size() + fraction.size() < kPowers.size()) {
    // Both numbers are exact, so their quotient is rounded correctly.
    int64_t digits = 0;
    for (const char digit : whole) digits = digits * 10 + (digit - '0');
    for (const char digit : fraction) digits = digits * 10 + (digit - '0');
    value = static_cast<double>(digits) / kPowers[fraction.size()];
  } else {
    std::string_view text = unsigned_text;
    std::string with_point;
    if (text.substr(whole.size()).starts_with(',')) {
      (with_point = text)[whole.size()] = '.';
      text = with_point;
    }
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
      return std::nullopt;
  }
  return is_negative ? -value : value;
}

std::optional<bool> parse_flag(std::string_view cell) {
  cell = without_padding(cell);
  if (is_word(cell, "true")) return true;
  return is_word(cell, "false") ? std::optional(false) : std::nullopt;
}

unsigned TypeEvidence::classify(std::string_view cell, char decimal_mark) {
  using Sort = NumberText::Sort;
  const NumberText number(cell, decimal_mark);
  if (number.sort == Sort::kNone) return parse_flag(cell) ? kFlag : kText;
  if (number.has_leading_zero) return kText;
  const unsigned sign = (number.is_negative ? kNegative : 0) | (number.has_plus ? kPlus : 0);
  if (number.sort == Sort::kInteger) {
    if (number.is_exact_in_double()) return sign | kInteger;
    return number.fits_int64() ? sign | kLongInteger : unsigned{kText};
  }
  if (!number.as_double()) return kText;
  if (number.sort == Sort::kNotFinite) return kNotFinite;
  return sign | (number.sort == Sort::kDecimal ? kDecimal : kBareExponent);
}

void TypeEvidence::add(std::string_view cell, char decimal_mark, const MissingMarks& missing) {
  if (missing.in_text(cell)) return;
  const unsigned seen = classify(cell, decimal_mark);
  if ((seen != kText && missing.is_default()) || !missing.in_numbers(cell)) {
    seen_ |= seen;
  } else {
    seen_ |= kMissingWord;
  }
}

DType TypeEvidence::dtype() const {
  const auto saw = [this](unsigned sorts) { return (seen_ & sorts) != 0; };
  if ((seen_ & ~unsigned{kMissingWord}) == kFlag) return DType::kBool;
  if (saw(kText | kFlag) || !saw(kInteger | kLongInteger | kDecimal)) return DType::kStr;
  // 1e5 may be hexadecimal and +49301234 a telephone, unless the other values say otherwise.
  if (!saw(kDecimal) && (saw(kBareExponent) || (saw(kPlus) && !saw(kNegative)))) return DType::kStr;
  if (!saw(kDecimal | kNotFinite)) return DType::kInt64;
  return saw(kLongInteger) ? DType::kStr : DType::kFloat64;
}

}  // namespace headrace
