#include "headrace/base/json.h"

#include "headrace/base/error.h"

namespace headrace {

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(int value) : value_(int64_t{value}) {}
Json::Json(int64_t value) : value_(value) {}
Json::Json(uint64_t value) : value_(static_cast<int64_t>(value)) {}
Json::Json(double value) : value_(value) {}
Json::Json(const char* value) : value_(std::string(value)) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(List value) : value_(std::move(value)) {}
Json::Json(Dict value) : value_(std::move(value)) {}
Json::Json(Opaque value) : value_(value) {}
Json::Json(HugeInteger value) : value_(value) {}
Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

bool Json::operator==(const Json& other) const { return value_ == other.value_; }

template <class T>
const T& Json::as(const char* expected) const {
  const T* value = std::get_if<T>(&value_);
  if (value == nullptr) fail(ErrorKind::kValue, "expected ", expected, ", not ", describe());
  return *value;
}

bool Json::as_bool() const { return as<bool>("true or false"); }
int64_t Json::as_int() const { return as<int64_t>("a 64-bit integer"); }
const std::string& Json::as_string() const { return as<std::string>("a string"); }
const Json::List& Json::as_list() const { return as<List>("a list"); }
const Json::Dict& Json::as_dict() const { return as<Dict>("a dict"); }

double Json::as_number() const {
  const auto* integer = std::get_if<int64_t>(&value_);
  return integer != nullptr ? static_cast<double>(*integer) : as<double>("a number");
}

const Json* Json::find(std::string_view key) const {
  for (const auto& [name, value] : as_dict()) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Json& Json::at(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) fail(ErrorKind::kValue, quote(key), " is missing from ", describe());
  return *value;
}

std::string Json::describe() const {
  if (is_null()) return "None";
  if (const auto* flag = std::get_if<bool>(&value_)) return *flag ? "True" : "False";
  if (const auto* integer = std::get_if<int64_t>(&value_)) return concat(*integer);
  if (const auto* real = std::get_if<double>(&value_)) return std::to_string(*real);
  if (const auto* text = std::get_if<std::string>(&value_)) return "the string " + quote(*text);
  if (const auto* list = std::get_if<List>(&value_)) return concat("a list of ", list->size());
  if (const auto* dict = std::get_if<Dict>(&value_)) {
    std::string keys;
    for (const auto& entry : *dict) keys += (keys.empty() ? "" : ", ") + quote(entry.first);
    return dict->empty() ? "an empty dict" : "a dict with the keys " + keys;
  }
  return std::holds_alternative<Opaque>(value_) ? "a value of another type"
                                                : "an integer beyond 64 bits";
}

}  // namespace headrace
