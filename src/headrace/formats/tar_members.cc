#include "headrace/formats/tar_members.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace headrace::tar {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kMostExtensionBytes = uint64_t{16} << 20;
constexpr uint64_t kMostMemberBytes = uint64_t{1} << 56;

struct Field {
  std::string_view in(std::string_view header) const { return header.substr(offset, size); }

  size_t offset;
  size_t size;
};

constexpr Field kName{0, 100};
constexpr Field kSize{124, 12};
constexpr Field kChecksum{148, 8};
constexpr Field kType{156, 1};
constexpr Field kMagic{257, 6};
constexpr Field kPrefix{345, 155};

std::string_view until_null(std::string_view text) { return text.substr(0, text.find('\0')); }

uint64_t padded(uint64_t size) { return (size + kBlock - 1) / kBlock * kBlock; }

std::optional<uint64_t> parse_digits(std::string_view digits, int base) {
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value, base);
  if (parsed.ec != std::errc() || parsed.ptr != end || value > kMostMemberBytes) return {};
  return value;
}

// In octal, or in GNU's base 256.
std::optional<uint64_t> parse_number(std::string_view field) {
  if (field[0] == '\x80') {
    uint64_t value = 0;
    for (const char digit : field.substr(1)) {
      if (value >= kMostMemberBytes >> 8) return {};
      value = value << 8 | static_cast<uint8_t>(digit);
    }
    return value;
  }
  field = until_null(field);
  while (field.starts_with(' ')) field.remove_prefix(1);
  while (field.ends_with(' ')) field.remove_suffix(1);
  return field.empty() ? 0 : parse_digits(field, 8);
}

// The checksum counts its own field as spaces.
template <class Byte>
int64_t sum_of(std::string_view header) {
  int32_t sum = 0;
  for (size_t at = 0; at < kBlock; ++at) sum += static_cast<Byte>(header[at]);
  for (const char byte : kChecksum.in(header)) sum += ' ' - static_cast<Byte>(byte);
  return sum;
}

}  // namespace

bool starts_with_header(std::string_view bytes) {
  if (bytes.size() < kBlock) return false;
  const std::optional<uint64_t> stored = parse_number(kChecksum.in(bytes));
  // Some old programs add signed bytes.
  return stored && (std::cmp_equal(*stored, sum_of<uint8_t>(bytes)) ||
                    std::cmp_equal(*stored, sum_of<int8_t>(bytes)));
}

void MemberParser::refuse(std::string_view cause) const {
  fail_data("at byte ", origin_ + wanted_.offset, " of the archive: ", cause);
}

std::optional<Member> MemberParser::feed(std::string_view bytes) {
  if (extension_ != 0) {
    const char type = std::exchange(extension_, 0);
    if (type != 'L') {
      take_pax_records(bytes, type == 'g');
    } else if (!std::exchange(has_long_name_, true)) {
      name_ = until_null(bytes);
    }
    wanted_ = {wanted_.offset + padded(wanted_.size), kBlock};
    return {};
  }
  if (!has_ended_ && starts_with_header(bytes)) return take_header(bytes);
  if (bytes.find_first_not_of('\0') != std::string_view::npos) {
    if (has_ended_) refuse("data follows the end marker; it is damaged, or was joined with `cat`");
    if (origin_ + wanted_.offset > 0) refuse("a header is damaged");
    fail_data("not a tar archive, plain or in gzip or zstd; it begins with ",
              quote(bytes.substr(0, 8)));
  }
  if (has_long_name_ || long_size_) refuse("a header is missing");
  has_ended_ = true;
  wanted_.offset += kBlock;
  return {};
}

std::optional<Member> MemberParser::take_header(std::string_view header) {
  const char type = kType.in(header)[0];
  const std::optional<uint64_t> stated = parse_number(kSize.in(header));
  if (!stated) refuse("a member's size is not valid");
  if (type == 'S' || type == 'M') refuse("sparse and multi-volume members cannot be read");
  const uint64_t content = wanted_.offset + kBlock;
  if ("LxXgK"sv.find(type) != std::string_view::npos) {
    if (*stated > kMostExtensionBytes) refuse("an extended header is over the limit of 16 MiB");
    extension_ = type == 'K' ? '\0' : type;
    wanted_ = type == 'K' ? Extent{content + padded(*stated), kBlock} : Extent{content, *stated};
    return {};
  }
  if (!std::exchange(has_long_name_, false)) {
    name_ = kMagic.in(header) == "ustar\0"sv ? until_null(kPrefix.in(header)) : "";
    if (!name_.empty()) name_ += '/';
    name_ += until_null(kName.in(header));
  }
  const bool is_old_folder = type == '\0' && name_.ends_with('/');
  const bool has_content = !is_old_folder && (type < '1' || type > '6');
  const uint64_t size = std::exchange(long_size_, std::nullopt).value_or(*stated);
  const uint64_t end = content + (has_content ? padded(size) : 0);
  wanted_ = {end, kBlock};
  const uint64_t begin = std::exchange(begin_, end);
  if (is_old_folder || (type != '0' && type != '\0' && type != '7')) return {};
  return Member{name_, begin, {content, size}, end};
}

// Each is "LENGTH KEY=VALUE\n".
void MemberParser::take_pax_records(std::string_view records, bool are_global) {
  while (!records.empty() && records[0] != '\0') {
    const size_t space = records.find(' ');
    const uint64_t length = parse_digits(records.substr(0, space), 10).value_or(0);
    const size_t equals = records.find('=');
    if (length > records.size() || equals >= length || space > equals ||
        records[length - 1] != '\n') {
      refuse("a pax header is damaged");
    }
    const std::string_view key = records.substr(space + 1, equals - space - 1);
    const std::string_view value = records.substr(equals + 1, length - equals - 2);
    records.remove_prefix(length);
    if (key.starts_with("GNU.sparse.")) refuse("sparse members cannot be read");
    if (key != "path" && key != "size") continue;
    if (are_global) refuse("a global pax header gives every member one name or size");
    if (key == "path") {
      name_ = value;
      has_long_name_ = true;
    } else {
      long_size_ = parse_digits(value, 10);
      if (!long_size_) refuse("a member's size is not valid");
    }
  }
}

}  // namespace headrace::tar
