#include "headrace/base/cores.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <fstream>
#include <utility>

namespace headrace {
namespace {

std::optional<size_t> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota + period - 1) / period;
}

}  // namespace

std::optional<size_t> cgroup_cores(const std::string& membership, const std::string& mount) {
  std::optional<size_t> tightest;
  std::ifstream lines(membership);
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
         std::getline(lines, group)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const std::string root = controllers.empty() ? mount : mount + "/cpu";
    while (true) {
      if (const auto quota = quota_in(root + group)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      const size_t slash = group.rfind('/');
      if (slash == std::string::npos) break;
      group.resize(slash);
    }
  }
  return tightest;
}

std::optional<Nanoseconds> total_time_without_core() {
  const int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::array<char, 80> text{};
  const char* end = text.data() + std::max<ssize_t>(0, read(file, text.data(), text.size()));
  close(file);
  const char* gap = std::find<const char*>(text.data(), end, ' ');
  Nanoseconds waited = 0;
  if (gap == end || std::from_chars(gap + 1, end, waited).ec != std::errc()) return std::nullopt;
  return waited;
}

Nanoseconds time_without_core() {
  thread_local Nanoseconds reported = 0;
  const Nanoseconds waiting = total_time_without_core().value_or(reported);
  return waiting - std::exchange(reported, waiting);
}

size_t usable_cores() {
  std::array<cpu_set_t, 8> mask{};
  size_t cores = 1;
  if (sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    cores = CPU_COUNT_S(sizeof mask, mask.data());
  }
  return std::min(cores, cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cores));
}

}  // namespace headrace
