#pragma once

#include <string_view>

#include "headrace/base/json.h"
#include "headrace/plan/stage.h"

namespace headrace {

// Makes the operator of that name from a dict of arguments, which the operator's file lists.
ElementStagePtr make_operator(std::string_view name, const Json& arguments);

}  // namespace headrace
