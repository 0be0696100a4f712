#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "headrace/base/clock.h"

namespace headrace {

// The cores that the affinity mask and the cgroup's CPU quota allow this process.
size_t usable_cores();

// How long this thread has been ready without running, in all, if the kernel says.
std::optional<Nanoseconds> total_time_without_core();

// The part of that since this thread last called this; zero if the kernel does not say.
Nanoseconds time_without_core();

// The tightest CPU quota, in whole cores, of the cgroups that `membership` lists (a file such as
// /proc/self/cgroup) and their ancestors under `mount`. Reads both cgroup versions.
std::optional<size_t> cgroup_cores(const std::string& membership, const std::string& mount);

}  // namespace headrace
