#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "headrace/base/workspace.h"
#include "headrace/formats/protobuf.h"

// tf.train.Example and SequenceExample, read as protobuf's own parser would read them.
namespace headrace::example {

constexpr const char* kSubject = "the record is not a valid tf.train.Example: it";

// The values are the field numbers within a Feature.
enum class ListKind : uint8_t { kAbsent = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

std::string_view kind_name(ListKind kind);

// The maps of a record, by their field numbers.
enum class Map : uint8_t { kFeatures = 1, kFeatureLists = 2 };

// Protobuf merges the occurrences of a message field, which is the same as joining their bytes.
std::string_view join_fields(std::string_view message, uint64_t number, Arena& arena);

// Calls `visit(key, value)` for each entry of the map. A later entry replaces one of the same key.
template <class Visit>
void for_each_entry(std::string_view record, Map map, Arena& arena, const Visit& visit) {
  for (ProtoReader part(record, kSubject); part.next();) {
    if (!part.is(static_cast<uint64_t>(map), kDelimited)) continue;
    for (ProtoReader entry(part.payload(), kSubject); entry.next();) {
      if (!entry.is(1, kDelimited)) continue;
      std::string_view key;
      std::string_view value;
      int values = 0;
      for (ProtoReader field(entry.payload(), kSubject); field.next();) {
        if (field.is(1, kDelimited)) key = field.payload();
        if (field.is(2, kDelimited) && values++ == 0) value = field.payload();
      }
      visit(key, values > 1 ? join_fields(entry.payload(), 2, arena) : value);
    }
  }
}

// The values of one Feature, counted but not yet decoded.
class ValueList {
 public:
  ValueList() = default;
  ValueList(std::string_view feature, Arena& arena);

  ListKind kind() const { return kind_; }
  size_t count() const { return count_; }

  // Each writes count() values, and needs the list to be of its kind.
  void read(std::string_view* out) const;
  void read(float* out) const;
  void read(int64_t* out) const;

 private:
  ListKind kind_ = ListKind::kAbsent;
  size_t count_ = 0;
  std::string_view list_;
};

// Writes Examples in the one shape that TensorFlow's own parser takes.
class Builder {
 public:
  void add(std::string_view key, std::span<const std::string_view> values);
  void add(std::string_view key, std::span<const float> values);
  void add(std::string_view key, std::span<const int64_t> values);
  // No values, of no type.
  void add_untyped(std::string_view key) { add_list(key, ListKind::kAbsent, {}); }
  std::string finish() const;

 private:
  void add_list(std::string_view key, ListKind kind, std::string_view list);
  void add_packed(std::string_view key, ListKind kind, std::string_view packed);

  std::string features_;
};

}  // namespace headrace::example
