#pragma once

#include "headrace/stages/packing/format.h"

namespace headrace::packing {

struct Example {
  explicit operator bool() const { return owner != nullptr; }

  std::vector<Value> values;  // One for each feature.
  ColumnPtr owner;            // Null if there is no example.
  Checkpoint before;          // The input's state before it.
  Checkpoint place;
};

// Takes a packer's examples one by one, and asks for none sooner than Grain would.
class ExampleReader {
 public:
  // With `exact_keys`, an element may hold nothing but the features.
  ExampleReader(StreamPtr parent, const Format& format, std::string stage, bool exact_keys)
      : input_(std::move(parent)),
        format_(format),
        stage_(std::move(stage)),
        exact_keys_(exact_keys) {}

  // Leaves `example` empty at the end and on a failure, but always sets its `before`.
  FailurePtr read(Example& example);

  // Empties `example`, and makes the exception being handled its failure.
  FailurePtr reject(Example& example) const;

  Cursor& input() { return input_; }

 private:
  const DictColumn& as_dict(Example& example, size_t& row) const;
  void measure(const Feature& feature, Value& value) const;

  Cursor input_;
  const Format& format_;
  const std::string stage_;
  const bool exact_keys_;
};

// Gives the example its own copy of any numbers that lie in the host's objects.
void detach(Example& example, const Format& format);

// For the failures that a restore meets again. They came before the state was taken, unless they
// are the machine's: leaving that example out would shift all the others.
void pass_over(const Failure& failure);

}  // namespace headrace::packing
