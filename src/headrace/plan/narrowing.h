#pragma once

#include "headrace/plan/node.h"

// Spares a source the work on fields that a plan goes on to drop.
namespace headrace {

// A second base for a source of dicts.
class NarrowsFields {
 public:
  virtual ~NarrowsFields() = default;

  // A source that may leave out the other fields, or null if that would save nothing.
  virtual SourcePtr narrowed(const std::set<std::string>& needed) const = 0;
};

// A second base for an index stage that hands on its parents' elements unseen, and keeps none.
class PassesElements {};

// The same plan, but for the sources that its last stage, or `needed`, has let become narrower.
NodePtr with_narrow_sources(const NodePtr& plan, NeededFields needed = std::nullopt);

// What the stages, just as they are, need of their input to give the `needed` fields.
NeededFields needed_by(const std::vector<ElementStagePtr>& chain, NeededFields needed);

}  // namespace headrace
