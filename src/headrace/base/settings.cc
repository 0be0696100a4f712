#include "headrace/base/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string>

#include "headrace/base/cores.h"
#include "headrace/base/error.h"

namespace headrace {
namespace {

std::string_view variable_text(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

// The bytes in a unit such as "", "b", "k", "kb" or "kib"; 0 if it is none.
double unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string_view ending = unit.substr(1);
  if (power == std::string_view::npos) return 0;
  if (ending == "b") return std::pow(1000.0, power + 1);
  return ending.empty() || ending == "i" || ending == "ib" ? std::pow(1024.0, power + 1) : 0;
}

}  // namespace

uint64_t parse_byte_size(std::string_view text, std::string_view subject) {
  std::string compact;
  for (const char letter : text) {
    if (letter != ' ') compact += static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  const char* end = compact.data() + compact.size();
  double number = 0;
  const char* unit = std::from_chars(compact.data(), end, number).ptr;
  const double bytes = number * unit_bytes({unit, end});
  if (!(bytes >= 1 && bytes < 0x1p62)) {
    fail(ErrorKind::kValue, subject,
         " must be a positive size such as 4096, '512MB' or '4GiB', not ", quote(text));
  }
  return static_cast<uint64_t>(bytes);
}

Limit::Limit(const char* variable, uint64_t fallback) : variable_(variable), bytes_(fallback) {
  if (const std::string_view text = variable_text(variable); !text.empty()) {
    bytes_ = parse_byte_size(text, variable);
  }
}

void Limit::refuse(uint64_t size, const char* subject) const {
  fail_data(subject, " of ", size, " bytes is over the limit of ", bytes_, " bytes; set ",
            variable_, " to raise it");
}

size_t process_threads() {
  constexpr size_t kMostThreads = 4096;
  const std::string_view text = variable_text("HEADRACE_THREADS");
  if (text.empty()) return usable_cores();
  size_t threads = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, threads).ptr != end || threads == 0) {
    fail(ErrorKind::kValue, "HEADRACE_THREADS must be a positive integer, not ", quote(text));
  }
  return std::min(threads, kMostThreads);
}

size_t process_memory() { return Limit("HEADRACE_MEMORY", uint64_t{512} << 20).bytes(); }

}  // namespace headrace
