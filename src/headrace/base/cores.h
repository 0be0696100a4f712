#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace headrace {

// The cores that the affinity mask and the cgroup's CPU quota allow this process.
size_t usable_cores();

// The tightest CPU quota, in whole cores, of the cgroups that `membership` lists (a file such as
// /proc/self/cgroup) and their ancestors under `mount`. Reads both cgroup versions.
std::optional<size_t> cgroup_cores(const std::string& membership, const std::string& mount);

}  // namespace headrace
