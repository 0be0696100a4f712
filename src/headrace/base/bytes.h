#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "headrace/base/error.h"

namespace headrace {

static_assert(std::endian::native == std::endian::little, "The file formats are little-endian");

template <class T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void store(char* bytes, const T& value) {
  std::memcpy(bytes, &value, sizeof value);
}

// memcpy, but an empty source may be null. Returns the end of the copy.
inline char* copy_bytes(char* target, std::string_view source) {
  if (!source.empty()) std::memcpy(target, source.data(), source.size());
  return target + source.size();
}

template <class T>
void append_fixed(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// Reads through bytes from the front; running past their end is a DataError about `subject`.
class ByteReader {
 public:
  ByteReader(std::string_view bytes, const char* subject) : rest_(bytes), subject_(subject) {}

  std::string_view rest() const { return rest_; }
  bool done() const { return rest_.empty(); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail_data(subject_, " ends too early");
    const std::string_view taken(rest_.data(), count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint8_t byte() { return static_cast<uint8_t>(take(1)[0]); }

  template <class T>
  T fixed() {
    return load<T>(take(sizeof(T)).data());
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7fU} << shift;
      if (next < 0x80) return value;
    }
    fail_data(subject_, " holds a varint of more than 10 bytes");
  }

 private:
  std::string_view rest_;
  const char* subject_;
};

}  // namespace headrace
