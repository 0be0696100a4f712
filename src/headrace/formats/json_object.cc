#include "headrace/formats/json_object.h"

// Its checks for misuse fire on malformed input, and limit the depth.
#define SIMDJSON_DEVELOPMENT_CHECKS 0
#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <vector>

#include "headrace/base/bytes.h"
#include "headrace/formats/line_file.h"
#include "headrace/formats/text_stream.h"

namespace headrace {
namespace {

namespace json = simdjson::ondemand;
using Sort = JsonValue::Sort;

constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kShown = 60;  // Bytes of a line in a message.

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && static_cast<uint8_t>(text.back()) <= ' ' &&
         kSpace.find(text.back()) != std::string_view::npos) {
    text.remove_suffix(1);
  }
  return text;
}

std::string excerpt(std::string_view text) {
  size_t size = std::min(text.size(), kShown);
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  return quote(text.substr(0, size)) + (size < text.size() ? "..." : "");
}

// What a token other than a string or a bracket stands for.
struct Atom {
  enum class Type : uint8_t { kNull, kBool, kInteger, kHugeInteger, kReal };

  Type type;
  int64_t integer = 0;
  double real = 0;
};

// Whether it is an integer, if it is a number at all.
std::optional<bool> classify_number(std::string_view token) {
  const auto take = [&](char one, char other) {
    const bool found = token.starts_with(one) || token.starts_with(other);
    if (found) token.remove_prefix(1);
    return found;
  };
  const auto take_digits = [&] {
    const size_t count = std::ranges::find_if_not(token, is_digit) - token.begin();
    token.remove_prefix(count);
    return count > 0;
  };
  take('-', '-');
  if (!take('0', '0') && !take_digits()) return std::nullopt;
  if (token.empty()) return true;
  if (take('.', '.') && !take_digits()) return std::nullopt;
  if (take('e', 'E')) {
    take('+', '-');
    if (!take_digits()) return std::nullopt;
  }
  return token.empty() ? std::optional(false) : std::nullopt;
}

// simdjson refuses what Python takes here: NaN, infinities, and numbers beyond 64 bits.
Atom parse_atom(std::string_view token) {
  constexpr size_t kMostDigits = 4300;  // As in Python.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::optional<bool> is_integer = classify_number(token);
  if (!is_integer) {
    if (token == "null") return {Atom::Type::kNull};
    if (token == "true" || token == "false") return {Atom::Type::kBool, token == "true" ? 1 : 0};
    if (token == "NaN") return {Atom::Type::kReal, 0, std::numeric_limits<double>::quiet_NaN()};
    if (token == "Infinity") return {Atom::Type::kReal, 0, kInfinity};
    if (token == "-Infinity") return {Atom::Type::kReal, 0, -kInfinity};
    fail_data("invalid JSON: ", excerpt(token), " is no value");
  }
  const char* end = token.data() + token.size();
  Atom atom{*is_integer ? Atom::Type::kInteger : Atom::Type::kReal};
  if (*is_integer) {
    if (std::from_chars(token.data(), end, atom.integer).ec == std::errc()) return atom;
    if (token.size() - (token[0] == '-' ? 1 : 0) > kMostDigits)
      fail_data("an integer is over the limit of ", kMostDigits, " digits");
    return {Atom::Type::kHugeInteger};
  }
  if (std::from_chars(token.data(), end, atom.real).ec != std::errc()) {
    static const locale_t kPlainLocale = newlocale(LC_ALL_MASK, "C", nullptr);
    atom.real = strtod_l(std::string(token).c_str(), nullptr, kPlainLocale);  // Zero or infinite.
  }
  return atom;
}

// Checks a string up to its closing quote. Unlike simdjson, it lets half a surrogate pair pass.
void check_escapes(const char* at) {
  const auto is_hex = [](char letter) {
    return is_digit(letter) || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'f');
  };
  for (; *at != '"'; ++at) {
    if (*at != '\\') continue;
    ++at;
    if (*at == 'u' ? !std::all_of(at + 1, at + 5, is_hex)
                   : std::string_view("\"\\/bfnrt").find(*at) == std::string_view::npos) {
      fail_data("invalid JSON: a string has a bad escape, ", quote({at - 1, at + 1}));
    }
  }
}

// The items of a list, for as long as one array can hold them all exactly.
class ListItems {
 public:
  void clear() {
    items_.clear();
    dtype_ = DType::kInt64;
    fits_ = true;
  }

  void add_integer(int64_t value) {
    if (dtype_ == DType::kInt64) return items_.push_back(value);
    fits_ = fits_ && dtype_ == DType::kFloat64;
    items_.push_back(as_real(value));
  }

  void add(const Atom& atom) {
    if (atom.type == Atom::Type::kInteger) return add_integer(atom.integer);
    if (atom.type == Atom::Type::kBool && (items_.empty() || dtype_ == DType::kBool)) {
      dtype_ = DType::kBool;
      items_.push_back(atom.integer);
    } else if (atom.type == Atom::Type::kReal && dtype_ != DType::kBool) {
      if (std::exchange(dtype_, DType::kFloat64) == DType::kInt64) {
        for (int64_t& item : items_) item = as_real(item);
      }
      items_.push_back(std::bit_cast<int64_t>(atom.real));
    } else {
      give_up();
    }
  }

  void give_up() { fits_ = false; }
  bool fits() const { return fits_; }

  JsonValue store_in(Arena& arena) const {
    const size_t bytes = items_.size() * item_size(dtype_);
    char* data = arena.allocate(std::max<size_t>(bytes, 1));
    if (dtype_ == DType::kBool) {
      std::ranges::transform(items_, data, [](int64_t item) { return static_cast<char>(item); });
    } else {
      copy_bytes(data, {reinterpret_cast<const char*>(items_.data()), bytes});
    }
    return {Sort::kList, dtype_, {data, bytes}};
  }

 private:
  int64_t as_real(int64_t value) {
    constexpr int64_t kLargestExact = int64_t{1} << 53;
    fits_ = fits_ && value >= -kLargestExact && value <= kLargestExact;
    return std::bit_cast<int64_t>(static_cast<double>(value));
  }

  std::vector<int64_t> items_;  // Doubles by their bits.
  DType dtype_ = DType::kInt64;
  bool fits_ = true;
};

}  // namespace

class JsonObjectReader::Parser {
 public:
  Parser(size_t longest, size_t deepest, Arena& arena)
      : padded_(longest + simdjson::SIMDJSON_PADDING), deepest_(deepest), arena_(arena) {
    if (parser_.allocate(std::min(longest, simdjson::SIMDJSON_MAXSIZE_BYTES)) != simdjson::SUCCESS)
      throw std::bad_alloc();
  }

  void read(std::string_view text, CellFor cell_for) {
    // Files that were joined keep their marks.
    if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
    text_ = trim_end(text.substr(std::min(text.size(), text.find_first_not_of(kSpace))));
    if (!text_.starts_with('{') || !text_.ends_with('}')) {
      check_utf8(text);
      fail_data("each line must hold one whole JSON object, but this one ",
                text_.starts_with('{') && text_.size() > kShown
                    ? "ends in " + quote(text_.substr(text_.size() - kShown))
                    : "is " + excerpt(text_));
    }
    std::fill_n(copy_bytes(padded_.data(), text_), simdjson::SIMDJSON_PADDING, ' ');
    const auto status =
        parser_.iterate(padded_.data(), text_.size(), padded_.size()).get(document_);
    if (status == simdjson::UTF8_ERROR) check_utf8(text);
    check(status);
    for (auto member : take(document_.get_object())) {
      json::field field = take(std::move(member));
      if (JsonValue* cell = cell_for(key_of(field))) *cell = read_value(field.value());
    }
    if (document_.current_location().error() == simdjson::SUCCESS)
      fail_data("invalid JSON: the line goes on after its object");
  }

 private:
  void check(simdjson::error_code status) const {
    if (status == simdjson::MEMALLOC) throw std::bad_alloc();
    if (status == simdjson::SUCCESS) return;
    fail_data("invalid JSON in ", excerpt(text_), ": ", simdjson::error_message(status));
  }

  template <class T>
  T take(simdjson::simdjson_result<T> result) const {
    if (result.error() != simdjson::SUCCESS) check(result.error());
    return std::move(result).value_unsafe();
  }

  std::string_view key_of(json::field& field) const {
    const char* begin = field.key().raw();
    const char* end = begin;
    while (*end != '"' && *end != '\\') ++end;
    return *end == '"' ? std::string_view(begin, end) : take(field.unescaped_key());
  }

  template <class T>
  JsonValue scalar(DType dtype, T value) {
    return {Sort::kScalar, dtype, arena_.copy({reinterpret_cast<char*>(&value), sizeof value})};
  }

  JsonValue as_text(std::string_view text) { return {Sort::kJson, DType::kStr, arena_.copy(text)}; }

  JsonValue read_value(json::value& value) {
    const std::string_view token = trim_end(value.raw_json_token());
    if (token.starts_with('"')) {
      std::string_view text;
      if (value.get_string().get(text) == simdjson::SUCCESS)
        return {Sort::kScalar, DType::kStr, arena_.copy(text)};
      check_escapes(token.data() + 1);
      return as_text(token);
    }
    if (token.starts_with('[')) {
      read_list(value);
      if (items_.fits()) return items_.store_in(arena_);
    } else if (token.starts_with('{')) {
      check_value(value, 1);
    } else {
      const Atom atom = parse_atom(token);
      if (atom.type == Atom::Type::kInteger) return scalar(DType::kInt64, atom.integer);
      if (atom.type == Atom::Type::kReal) return scalar(DType::kFloat64, atom.real);
      if (atom.type == Atom::Type::kBool) return scalar(DType::kBool, atom.integer != 0);
      return as_text(token);
    }
    return as_text({token.data(), take(document_.current_location())});
  }

  void read_list(json::value& list) {
    check_depth(1);
    items_.clear();
    for (auto next : take(list.get_array())) {
      json::value item = take(next);
      const std::string_view token = item.raw_json_token();
      if (token.starts_with('"') || token.starts_with('[') || token.starts_with('{')) {
        items_.give_up();
        check_value(item, 2);
      } else if (const std::optional<int64_t> id = small_integer(token)) {
        items_.add_integer(*id);
      } else {
        items_.add(parse_atom(trim_end(token)));
      }
    }
  }

  // Token ids are most of many files. Takes up to seven digits at once, with no branch on how many.
  static std::optional<int64_t> small_integer(std::string_view token) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    const size_t size = token.size();
    if (size - 1 >= sizeof(uint64_t) - 1 || (token[0] == '0' && size > 1)) return std::nullopt;
    uint64_t digits = (load<uint64_t>(token.data()) ^ kOnes * '0') << 8 * (sizeof digits - size);
    if ((((digits + kOnes * (0x80 - 10)) | digits) & kOnes * 0x80) != 0) return std::nullopt;
    digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
    digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
    return static_cast<uint32_t>(digits * 10000 + (digits >> 32));
  }

  void check_depth(size_t around) const {
    if (around < deepest_) return;
    fail_data("the JSON is nested more than ", deepest_,
              " levels deep; set HEADRACE_MAX_JSON_DEPTH to raise the limit");
  }

  // `around` is the number of lists and objects that hold the value.
  void check_value(json::value& value, size_t around) {
    const std::string_view token = trim_end(value.raw_json_token());
    if (token.starts_with('"')) {
      check_escapes(take(value.get_raw_json_string()).raw());
    } else if (token.starts_with('[')) {
      check_depth(around);
      for (auto next : take(value.get_array())) {
        json::value item = take(next);
        check_value(item, around + 1);
      }
    } else if (token.starts_with('{')) {
      check_depth(around);
      for (auto member : take(value.get_object())) {
        json::field field = take(std::move(member));
        check_escapes(field.key().raw());
        check_value(field.value(), around + 1);
      }
    } else {
      parse_atom(token);
    }
  }

  const Buffer padded_;
  const size_t deepest_;
  Arena& arena_;
  json::parser parser_;
  json::document document_;
  std::string_view text_;
  ListItems items_;
};

JsonObjectReader::JsonObjectReader(size_t longest, size_t deepest, Arena& arena)
    : parser_(std::make_unique<Parser>(longest, deepest, arena)) {}

JsonObjectReader::~JsonObjectReader() = default;

void JsonObjectReader::read(std::string_view text, CellFor cell_for) {
  parser_->read(text, cell_for);
}

}  // namespace headrace
