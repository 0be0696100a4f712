#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/data/dtype.h"

// What the text of a cell stands for.
namespace headrace {

std::string_view without_padding(std::string_view cell);

// The cells that stand for no value.
class MissingMarks {
 public:
  // Without `marks`: an empty cell, and outside text also the likes of NA and null. Outside text an
  // empty cell is missing in any case.
  explicit MissingMarks(std::optional<std::vector<std::string>> marks = std::nullopt);

  bool in_text(std::string_view cell) const {
    return cell.empty() ? has_empty_ : !is_default_ && is_listed(cell);
  }
  bool in_numbers(std::string_view cell) const {
    cell = without_padding(cell);
    return cell.empty() || is_listed(cell);
  }
  bool has_digits() const { return has_digits_; }  // As 9999 has.
  bool is_default() const { return is_default_; }

 private:
  bool is_listed(std::string_view cell) const;

  std::vector<std::string> marks_;
  bool has_empty_;
  bool has_digits_;
  bool is_default_;
};

// A cell read as a number.
struct NumberText {
  enum class Sort : uint8_t {
    kNone,
    kInteger,
    kDecimal,       // It has a decimal mark, or an exponent with a sign.
    kBareExponent,  // As 1e5 has, which may as well be hexadecimal.
    kNotFinite,     // nan or inf.
  };

  NumberText(std::string_view cell, char decimal_mark);

  std::optional<uint64_t> magnitude() const;  // Null unless it is whole and fits.
  std::optional<double> as_double() const;    // Null if it is out of range.
  bool fits_int64() const;
  bool is_exact_in_double() const;  // An integer past 2**53 is not.

  Sort sort = Sort::kNone;
  bool is_negative = false;
  bool has_plus = false;
  bool has_leading_zero = false;
  bool has_exponent = false;
  std::string_view unsigned_text;
  std::string_view whole;
  std::string_view fraction;
};

std::optional<bool> parse_flag(std::string_view cell);

// The sorts of value that a column has shown. The order of the cells makes no difference.
class TypeEvidence {
 public:
  void add(std::string_view cell, char decimal_mark, const MissingMarks& missing);
  void add(const TypeEvidence& other) { seen_ |= other.seen_; }
  bool is_settled() const { return (seen_ & kText) != 0; }

  // Of bool, int64 and float64, the first that holds every value unaltered; or else str.
  DType dtype() const;

 private:
  enum Seen : uint16_t {
    kText = 1,
    kFlag = 2,
    kInteger = 4,
    kLongInteger = 8,
    kNegative = 16,
    kPlus = 32,
    kDecimal = 64,
    kBareExponent = 128,
    kNotFinite = 256,
    kMissingWord = 512,
  };

  static unsigned classify(std::string_view cell, char decimal_mark);

  unsigned seen_ = 0;
};

}  // namespace headrace
