#include <gtest/gtest.h>

#include <cstdlib>

#include "support.h"

int main(int argc, char** argv) {
  // The same settings on every machine, with more threads than a small one has cores.
  const headrace::TemporaryFolder cache;
  setenv("HEADRACE_CACHE_DIR", cache.path().c_str(), 1);
  setenv("HEADRACE_THREADS", "4", 1);
  for (const char* limit : {"HEADRACE_MEMORY", "HEADRACE_MAX_RECORD_BYTES",
                            "HEADRACE_MAX_CHUNK_BYTES", "HEADRACE_MAX_CACHE_BYTES"}) {
    unsetenv(limit);
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
