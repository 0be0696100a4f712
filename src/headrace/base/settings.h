#pragma once

#include <cstdint>
#include <string_view>

namespace headrace {

// Parses "4096", "512MB" or "1.5 GiB". `subject` names the setting in the error.
uint64_t parse_byte_size(std::string_view text, std::string_view subject);

// A size that an environment variable can raise or lower.
class Limit {
 public:
  Limit(const char* variable, uint64_t fallback);

  uint64_t bytes() const { return bytes_; }

  // Throws a DataError that names the limit if `subject` is larger.
  void check(uint64_t size, const char* subject) const {
    if (size > bytes_) refuse(size, subject);
  }

 private:
  [[noreturn]] void refuse(uint64_t size, const char* subject) const;

  const char* variable_;
  uint64_t bytes_;
};

// The limits as the environment gives them at construction.
struct Limits {
  Limit record{"HEADRACE_MAX_RECORD_BYTES", uint64_t{2} << 30};
  Limit chunk{"HEADRACE_MAX_CHUNK_BYTES", uint64_t{4} << 30};
};

// HEADRACE_THREADS, else the cores that the affinity mask and the cgroup allow.
size_t process_threads();

// HEADRACE_MEMORY, else 512 MiB: the bytes that all iterators together may read ahead.
size_t process_memory();

}  // namespace headrace
