#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

// Weighted sums of bytes in fixed point. All is in integers, so every instruction set agrees.
namespace headrace::image {

// For each output sample along one axis, the run of input samples that it is made of.
template <class Weight>
struct Taps {
  const Weight* weights_of(size_t sample) const { return weights.data() + sample * stride; }

  size_t stride = 0;  // A multiple of four; the weights past a run's end are zero.
  int shift = 0;      // The binary places of an integer weight.
  std::vector<int32_t> firsts;
  std::vector<int32_t> counts;
  std::vector<Weight> weights;
};

using FixedTaps = Taps<int16_t>;

constexpr size_t kRowsAtOnce = 4;

// How far resample_across() reads and writes past the end of a row.
constexpr size_t kReadSlack = 16;
constexpr size_t kWriteSlack = 4;

void resample_across(const std::array<const uint8_t*, kRowsAtOnce>& from,
                     const std::array<uint8_t*, kRowsAtOnce>& to, size_t channels,
                     const FixedTaps& taps);

// Makes one row from the rows at `from`, `stride` bytes apart. It reads and writes up to 64 bytes
// past their ends.
void resample_down(const uint8_t* from, size_t stride, uint8_t* to, size_t bytes,
                   const FixedTaps& taps, size_t sample);

}  // namespace headrace::image
