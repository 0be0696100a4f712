#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "headrace/base/clock.h"

// A record of a run in Chrome's JSON trace format. Several processes may add to one file, which is
// whole JSON after each addition. Nothing here throws, waits for the host or takes another of the
// engine's locks, except start() and join(), which throw if they cannot open the file.
namespace headrace::trace {

inline std::atomic<bool> is_recording{false};

inline bool is_on() { return is_recording.load(std::memory_order_relaxed); }

// Empties the file and begins to record. No event is added that would take it past `most_bytes`.
void start(const std::string& path, const std::string& process_name, uint64_t most_bytes);

// Adds this process's events to a file that another has started, until that one finishes it.
void join(const std::string& path, const std::string& process_name, uint64_t most_bytes);

// Writes the events that are still in memory.
void flush();

// Ends the recording; if this process started it, for all. Returns what cut it short, if anything.
std::string finish();

// Something that this thread did, by wall_time(). A thread's spans must nest.
void span(std::string_view category, std::string_view name, Nanoseconds begin, Nanoseconds end);

void add_counter(std::string_view name, int64_t value);

// The value that a quantity of the process has from now on.
inline void counter(std::string_view name, int64_t value) {
  if (is_on()) add_counter(name, value);
}

}  // namespace headrace::trace
