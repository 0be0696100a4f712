#pragma once

#include <gtest/gtest.h>

#include "support.h"

namespace headrace {

inline testing::AssertionResult contains(const std::string& text, std::string_view part) {
  return testing::AssertionResult(text.find(part) != std::string::npos) << text;
}

}  // namespace headrace

// The statement must throw an Error of this kind whose message contains `part`.
#define EXPECT_ERROR(kind, part, ...) \
  EXPECT_TRUE(contains(error_of(ErrorKind::kind, [&] { __VA_ARGS__; }), part))
