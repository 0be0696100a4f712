#pragma once

#include <memory>
#include <string_view>

#include "headrace/base/json.h"
#include "headrace/plan/stage.h"

namespace headrace {

// Makes the operator of that name from a dict of arguments. The comment on each Registration lists
// them; there `field` stands for "field" and, optionally, "to": see Fields.
ElementStagePtr make_operator(std::string_view name, const Json& arguments);

namespace ops {

using Factory = ElementStagePtr (*)(const Json& arguments);

// One of these at file scope makes an operator known to make_operator().
struct Registration {
  Registration(std::string_view name, Factory make);
};

template <class Operator>
ElementStagePtr construct(const Json& arguments) {
  return std::make_shared<Operator>(arguments);
}

}  // namespace ops
}  // namespace headrace
