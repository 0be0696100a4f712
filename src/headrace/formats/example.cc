#include "headrace/formats/example.h"

#include <algorithm>
#include <array>
#include <bit>

namespace headrace::example {
namespace {

constexpr size_t kStride = 64;

// Bit i is set if byte i of the stride ends a varint.
uint64_t varint_ends(const char* stride) {
  uint64_t ends = 0;
  for (size_t at = 0; at < kStride; at += 8) {
    const uint64_t flags = ~load<uint64_t>(stride + at) & 0x8080808080808080;
    ends |= (flags * 0x0002040810204081 >> 56) << at;
  }
  return ends;
}

// Reads varints of up to four bytes for as long as there are plenty. Token ids are such, and their
// lengths are too irregular to branch on.
int64_t* read_short_varints(std::string_view& packed, int64_t* out) {
  static constexpr std::array<uint32_t, 4> kPayload = {0x7f, 0x7f7f, 0x7f7f7f, 0x7f7f7f7f};
  while (packed.size() >= kStride + sizeof(uint32_t)) {
    const char* const stride = packed.data();
    uint64_t ends = varint_ends(stride);
    if (const uint64_t more = ~ends; (more & more >> 1 & more >> 2 & more >> 3) != 0) break;
    size_t begin = 0;
    for (; ends != 0; ends &= ends - 1) {
      const auto last = static_cast<size_t>(std::countr_zero(ends));
      uint32_t word = load<uint32_t>(stride + begin) & kPayload[last - begin];
      word -= (word & 0x7f007f00) >> 1;
      *out++ = (word & 0xffff) | (word >> 16) << 14;
      begin = last + 1;
    }
    packed.remove_prefix(begin);
  }
  return out;
}

size_t count_varints(std::string_view packed) {
  if (!packed.empty() && static_cast<int8_t>(packed.back()) < 0)
    fail_data(kSubject, " ends within a number");
  size_t count = 0;
  for (; packed.size() >= kStride; packed.remove_prefix(kStride))
    count += std::popcount(varint_ends(packed.data()));
  return count +
         std::ranges::count_if(packed, [](char byte) { return static_cast<int8_t>(byte) >= 0; });
}

size_t count_values(ListKind kind, std::string_view list) {
  size_t count = 0;
  for (ProtoReader field(list, kSubject); field.next();) {
    if (!field.is(1, kDelimited)) {
      count += (kind == ListKind::kFloat && field.is(1, kFixed32)) ||
               (kind == ListKind::kInt64 && field.is(1, kVarint));
    } else if (kind == ListKind::kBytes) {
      ++count;
    } else if (kind == ListKind::kInt64) {
      count += count_varints(field.payload());
    } else {
      if (field.payload().size() % sizeof(float) != 0) fail_data(kSubject, " ends within a float");
      count += field.payload().size() / sizeof(float);
    }
  }
  return count;
}

}  // namespace

std::string_view kind_name(ListKind kind) {
  constexpr std::array<std::string_view, 4> kNames = {"nothing", "bytes", "floats", "integers"};
  return kNames[static_cast<size_t>(kind)];
}

std::string_view join_fields(std::string_view message, uint64_t number, Arena& arena) {
  char* const begin = arena.allocate(message.size());
  char* end = begin;
  for (ProtoReader field(message, kSubject); field.next();) {
    if (field.is(number, kDelimited)) end = copy_bytes(end, field.payload());
  }
  return {begin, end};
}

ValueList::ValueList(std::string_view feature, Arena& arena) {
  // Of several kinds the last wins, and its lists since the last change of kind are merged.
  size_t lists = 0;
  const char* run = feature.data();
  const char* previous_end = run;
  for (ProtoReader field(feature, kSubject); field.next();) {
    for (const ListKind kind : {ListKind::kBytes, ListKind::kFloat, ListKind::kInt64}) {
      if (!field.is(static_cast<uint64_t>(kind), kDelimited)) continue;
      if (std::exchange(kind_, kind) != kind) {
        lists = 0;
        run = previous_end;
      }
      ++lists;
      list_ = field.payload();
      previous_end = list_.data() + list_.size();
    }
  }
  if (lists > 1) list_ = join_fields({run, previous_end}, static_cast<uint64_t>(kind_), arena);
  count_ = count_values(kind_, list_);
}

void ValueList::read(std::string_view* out) const {
  for (ProtoReader field(list_, kSubject); field.next();) {
    if (field.is(1, kDelimited)) *out++ = field.payload();
  }
}

void ValueList::read(float* out) const {
  char* target = reinterpret_cast<char*>(out);
  for (ProtoReader field(list_, kSubject); field.next();) {
    if (field.is(1, kDelimited) || field.is(1, kFixed32))
      target = copy_bytes(target, field.payload());
  }
}

void ValueList::read(int64_t* out) const {
  for (ProtoReader field(list_, kSubject); field.next();) {
    if (field.is(1, kVarint)) *out++ = static_cast<int64_t>(field.number());
    if (!field.is(1, kDelimited)) continue;
    std::string_view rest = field.payload();
    out = read_short_varints(rest, out);
    for (ByteReader packed(rest, kSubject); !packed.done();) {
      *out++ = static_cast<int64_t>(packed.varint());
    }
  }
}

void Builder::add(std::string_view key, std::span<const std::string_view> values) {
  std::string list;
  for (const std::string_view value : values) append_delimited_field(list, 1, value);
  add_list(key, ListKind::kBytes, list);
}

void Builder::add(std::string_view key, std::span<const float> values) {
  add_packed(key, ListKind::kFloat,
             {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void Builder::add(std::string_view key, std::span<const int64_t> values) {
  std::string packed;
  for (const int64_t value : values) append_varint(packed, value);
  add_packed(key, ListKind::kInt64, packed);
}

void Builder::add_packed(std::string_view key, ListKind kind, std::string_view packed) {
  std::string list;
  if (!packed.empty()) append_delimited_field(list, 1, packed);
  add_list(key, kind, list);
}

void Builder::add_list(std::string_view key, ListKind kind, std::string_view list) {
  std::string feature;
  if (kind != ListKind::kAbsent) append_delimited_field(feature, static_cast<uint64_t>(kind), list);
  std::string entry;
  append_delimited_field(entry, 1, key);
  append_delimited_field(entry, 2, feature);
  append_delimited_field(features_, 1, entry);
}

std::string Builder::finish() const {
  std::string record;
  append_delimited_field(record, static_cast<uint64_t>(Map::kFeatures), features_);
  return record;
}

}  // namespace headrace::example
