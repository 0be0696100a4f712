#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "headrace/base/buffer.h"

namespace headrace {

// A small tree of plain values: an iterator's state, or an operator's arguments. An accessor that
// meets another type throws a ValueError.
class Json {
 public:
  using List = std::vector<Json>;
  using Dict = std::vector<std::pair<std::string, Json>>;
  // A value of the host's that none of the other types can hold.
  struct Opaque {
    bool operator==(const Opaque&) const = default;
  };
  // An integer of the host's beyond 64 bits.
  struct HugeInteger {
    bool operator==(const HugeInteger&) const = default;
  };
  using Value = std::variant<std::nullptr_t, bool, int64_t, double, std::string, List, Dict, Opaque,
                             HugeInteger>;

  Json();
  // NOLINTBEGIN(google-explicit-constructor): these read as literals.
  Json(bool value);
  Json(int value);
  Json(int64_t value);
  Json(uint64_t value);
  Json(double value);
  Json(const char* value);
  Json(std::string value);
  Json(List value);
  Json(Dict value);
  Json(Opaque value);
  Json(HugeInteger value);
  // NOLINTEND(google-explicit-constructor)
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();

  const Value& value() const { return value_; }
  bool is_null() const { return std::holds_alternative<std::nullptr_t>(value_); }

  bool as_bool() const;
  int64_t as_int() const;
  double as_number() const;
  const std::string& as_string() const;
  const List& as_list() const;
  const Dict& as_dict() const;

  // Null if this dict has no such key.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;

  // The host's object that this was made from, if any, so that it can be handed back unchanged.
  const Owner& original() const { return original_; }
  void set_original(Owner original) { original_ = std::move(original); }

  // For messages: "the string 'x'", "a dict with the keys 'a', 'b'".
  std::string describe() const;

  bool operator==(const Json& other) const;

 private:
  template <class T>
  const T& as(const char* expected) const;

  Value value_;
  Owner original_;
};

}  // namespace headrace
