#pragma once

#include "headrace/base/json.h"
#include "headrace/plan/stage.h"

// Each comment lists the arguments. `field` stands for "field" and, optionally, "to": see Fields.
namespace headrace::ops {

// features: a dict of FeatureSpec, or null for all.
ElementStagePtr make_parse_example(const Json& arguments);
// context, sequences: dicts of FeatureSpec.
ElementStagePtr make_parse_sequence_example(const Json& arguments);
// keys: a list.
ElementStagePtr make_select(const Json& arguments);
// mapping: a dict of old key to new.
ElementStagePtr make_rename(const Json& arguments);

// field, dtype, shape; optionally big_endian.
ElementStagePtr make_decode_raw(const Json& arguments);
// field, dtype.
ElementStagePtr make_cast(const Json& arguments);
// field, factor, offset.
ElementStagePtr make_scale(const Json& arguments);
// field, shape.
ElementStagePtr make_reshape(const Json& arguments);
// field, depth, dtype.
ElementStagePtr make_one_hot(const Json& arguments);
// field, length, value, axis.
ElementStagePtr make_pad_or_trim(const Json& arguments);

}  // namespace headrace::ops
