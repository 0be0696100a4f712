#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "../cpp/support.h"
#include "headrace/plan/run_stage.h"

namespace headrace {

// Each target defines this. It may throw a DataError; any other exception is a find.
void fuzz(std::string_view input);

inline void require(bool condition) {
  if (!condition) std::abort();
}

// A record that is read alone must be the one that is read among the others. Returns them all.
inline Strings read_alone_and_together(const RecordFile& file) {
  constexpr int64_t kMostAlone = 16;
  Strings alone;
  for (int64_t number = 0; number < std::min(file.count(), kMostAlone); ++number) {
    try {
      alone.push_back(read_records(file, {&number, 1}).at(0));
    } catch (const DataError& error) {
      require(error.record() == number);
    }
  }
  Strings together = read_records(file);
  require(std::ssize(alone) == std::min(file.count(), kMostAlone));
  require(std::equal(alone.begin(), alone.end(), together.begin()));
  return together;
}

inline Strings parsed(const ElementStage& parser, const Strings& records) {
  Workspace workspace;
  const Block block = run_element_stage(parser, {bytes_column(records), {}}, {}, workspace);
  for (const Gap& gap : block.gaps) {
    try {
      rethrow(*gap.failure);
    } catch (const DataError&) {
      // Any other error escapes.
    }
  }
  return show(block);
}

// A record's result must not depend on the others in its block.
inline void parse_alone_and_together(const ElementStage& parser, std::string_view input) {
  const std::string record(input);
  const std::string alone = parsed(parser, {record}).at(0);
  const Strings together = parsed(parser, {record, "", record});
  require(together.at(0) == alone && together.at(2) == alone);
}

}  // namespace headrace

// NOLINTBEGIN(misc-definitions-in-headers): one file of each executable includes this.

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // With low limits, any large allocation is one that escaped them.
  setenv("HEADRACE_MAX_RECORD_BYTES", "128k", 1);
  setenv("HEADRACE_MAX_CHUNK_BYTES", "256k", 1);
  setenv("HEADRACE_MAX_IMAGE_BYTES", "256k", 1);
  // Without a cache, a run depends on its input alone.
  for (const char* folder : {"HEADRACE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) unsetenv(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    headrace::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const headrace::DataError&) {
    // The right answer to most inputs.
  }
  return 0;
}

// NOLINTEND(misc-definitions-in-headers)
