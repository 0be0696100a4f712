#pragma once

#include <string>
#include <vector>

#include "headrace/ops/field_operator.h"

// The arguments that image operators and augmentations have in common.
namespace headrace::ops {

// A list of one number or more.
std::vector<double> parse_numbers(const Json& arguments, const char* key);

// The place among `names` of the name under `key`.
size_t parse_choice(const Json& arguments, const char* key,
                    std::initializer_list<std::string_view> names);

// Whether "layout" is CHW.
bool parse_layout(const Json& arguments);

// Throws unless the masks are keys beside the images', each named once.
void check_masks(const std::vector<std::string>& masks, const Fields& images);
bool is_masked(const Fields& fields, const std::vector<std::string>& masks);

// The bytes of a pixel with one value for all channels, or one for each. An integer type must hold
// them exactly. `name` is the argument's.
std::string make_pixel(const std::vector<double>& values, size_t channels, DType dtype,
                       std::string_view name);

}  // namespace headrace::ops
