#include "headrace/base/memory_left.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace headrace {
namespace {

// The number after the word `label`, or else the file's first.
std::optional<uint64_t> number_in(const std::filesystem::path& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

void narrow_to_group(MemoryLeft& memory, const std::filesystem::path& group, bool is_unified) {
  const auto limit = number_in(group / (is_unified ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit || *limit >= memory.total) return;
  uint64_t used =
      number_in(group / (is_unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  for (const std::string label : {"inactive_file", "active_file"}) {
    const auto files = number_in(group / "memory.stat", is_unified ? label : "total_" + label);
    used -= std::min(used, files.value_or(0));
  }
  memory = {*limit, std::min(memory.available, *limit - std::min(*limit, used))};
}

}  // namespace

MemoryLeft memory_left() {
  const auto total = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const auto kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  MemoryLeft memory{total, kibibytes ? *kibibytes << 10 : total};
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    const bool is_unified = line.starts_with("0::");
    const size_t slash = line.find('/');
    if (slash == std::string::npos || (!is_unified && line.find(":memory:") == std::string::npos))
      continue;
    std::filesystem::path group = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    narrow_to_group(memory, group, is_unified);
    for (const auto& part : std::filesystem::path(line.substr(slash + 1)))
      narrow_to_group(memory, group /= part, is_unified);
  }
  return memory;
}

}  // namespace headrace
