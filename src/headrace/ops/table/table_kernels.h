#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace::ops {

// Within one unit in the last place, and with the same bytes on every instruction set, which
// neither libm's nor Highway's own gives.
void log1p_in_place(double* values, size_t count);

// Replaces each word of eight hexadecimal digits, as they lie in a text, with their number. Returns
// the bits of all the numbers, and some above the 32nd if a byte was no digit.
uint64_t parse_eight_digits(uint64_t* words, size_t count);

}  // namespace headrace::ops
