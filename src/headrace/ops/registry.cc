#include "headrace/ops/registry.h"

#include <map>

namespace headrace {
namespace {

std::map<std::string_view, ops::Factory>& factories() {
  // Never destroyed, as threads may outlive main().
  static auto* const by_name = new std::map<std::string_view, ops::Factory>;
  return *by_name;
}

}  // namespace

ops::Registration::Registration(std::string_view name, Factory make) { factories()[name] = make; }

ElementStagePtr make_operator(std::string_view name, const Json& arguments) {
  const auto found = factories().find(name);
  if (found == factories().end())
    fail(ErrorKind::kValue, "there is no operator named ", quote(name));
  return found->second(arguments);
}

}  // namespace headrace
