#include "headrace/formats/csv_kernels.h"

#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/formats/csv_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Writes in fours, and perhaps too many, since a branch on their number would be guessed wrong.
HWY_INLINE void write_offsets(uint64_t bits, uint32_t base, uint32_t* offsets) {
  const auto write_four = [&] {
    for (int i = 0; i < 4; ++i, bits &= bits - 1) *offsets++ = base + std::countr_zero(bits);
  };
  write_four();
  write_four();
  while (bits != 0) {
    write_four();
    write_four();
  }
}

DelimiterScan delimiters_kernel(std::string_view text, char delimiter, std::optional<char> quote,
                                std::span<uint32_t> offsets) {
  constexpr size_t kStep = 64;
  const hn::CappedTag<uint8_t, kStep> bytes;
  const auto delimiters = hn::Set(bytes, static_cast<uint8_t>(delimiter));
  const auto quotes = hn::Set(bytes, static_cast<uint8_t>(quote.value_or('"')));
  auto quoted = hn::Zero(bytes);
  auto all = hn::Zero(bytes);
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += kStep) {
    uint64_t bits = 0;
    for (size_t lane = 0; lane < kStep; lane += hn::Lanes(bytes)) {
      const auto some = hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(text.data()) + at + lane);
      uint64_t found = 0;
      hn::StoreMaskBits(bytes, hn::Eq(some, delimiters), reinterpret_cast<uint8_t*>(&found));
      bits |= found << lane;
      quoted = hn::Or(quoted, hn::VecFromMask(bytes, hn::Eq(some, quotes)));
      all = hn::Or(all, some);
    }
    if (count <= offsets.size())
      write_offsets(bits, static_cast<uint32_t>(at + 1), offsets.data() + count);
    count += std::popcount(bits);
  }
  const auto is_zero = [&](auto vector) {
    return hn::AllTrue(bytes, hn::Eq(vector, hn::Zero(bytes)));
  };
  return {count, quote && !is_zero(quoted), is_zero(hn::And(all, hn::Set(bytes, 0x80)))};
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(delimiters_kernel);

DelimiterScan find_delimiters(std::string_view text, char delimiter, std::optional<char> quote,
                              std::span<uint32_t> offsets) {
  return HWY_DYNAMIC_DISPATCH(delimiters_kernel)(text, delimiter, quote, offsets);
}

}  // namespace headrace
#endif
