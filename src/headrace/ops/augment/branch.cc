// RandomApply, RandomChoice and Choose: each row takes one of several chains of operators.

#include <algorithm>
#include <map>
#include <numeric>

#include "headrace/data/convert.h"
#include "headrace/data/gather.h"
#include "headrace/ops/augment/frames.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/random_stage.h"

namespace headrace::ops::augment {
namespace {

using Chain = std::vector<ElementStagePtr>;

// Adds a row to a list of ranges.
void append_row(std::vector<RowRange>& ranges, const ColumnPtr& column, size_t row) {
  if (!ranges.empty() && ranges.back().column == column &&
      ranges.back().begin + ranges.back().count == row) {
    ++ranges.back().count;
  } else {
    ranges.push_back({column, row, 1});
  }
}

class Branch : public RandomStage {
 public:
  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const final {
    std::vector<Draws> draws;
    for (const Position position : positions) draws.push_back(seeding_.at(position));
    const std::vector<size_t> choices = choose(input, draws, workspace);
    std::map<size_t, std::vector<size_t>> rows_of;
    for (size_t row = 0; row < input->rows; ++row) rows_of[choices[row]].push_back(row);

    std::vector<RowRange> results(input->rows);
    for (const auto& [choice, rows] : rows_of) {
      std::vector<RowRange> ranges;
      for (const size_t row : rows) append_row(ranges, input, row);
      ColumnPtr values = gather(ranges);
      for (const ElementStagePtr& stage : chains_[choice]) {
        Positions raw_draws;
        for (const size_t row : rows) raw_draws.push_back(static_cast<Position>(draws[row].next()));
        const Block made = stage->apply(values, raw_draws, workspace);
        if (!made.gaps.empty()) return with_gaps(made, input->rows);
        values = made.values;
      }
      for (size_t i = 0; i < rows.size(); ++i) results[rows[i]] = {values, i, 1};
    }
    std::vector<RowRange> ranges;
    for (const RowRange& result : results) append_row(ranges, result.column, result.begin);
    return {gather(ranges), {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    NeededFields by_any{std::in_place};
    for (const Chain& chain : chains_) {
      NeededFields by_chain = needed;
      // What a narrower stage would need says nothing about the one that runs.
      for (auto stage = chain.rbegin(); stage != chain.rend(); ++stage) {
        if ((*stage)->narrowed(by_chain)) by_chain.reset();
      }
      if (!by_chain) by_any.reset();
      if (by_any) by_any->merge(*by_chain);
    }
    needed = std::move(by_any);
    return nullptr;
  }

 protected:
  explicit Branch(const Json& arguments) : Branch(arguments, parse_chains(arguments)) {}

  // Gives the chain of each row.
  virtual std::vector<size_t> choose(const ColumnPtr& input, std::vector<Draws>& draws,
                                     Workspace& workspace) const = 0;

  void expect_one_for_each_chain(size_t count) const {
    if (count != chains_.size() || count == 0)
      fail(ErrorKind::kValue, "there are ", chains_.size(), " choices of operators, not ", count);
  }

 private:
  Branch(const Json& arguments, std::vector<Chain> chains)
      : RandomStage(label(arguments.at("name").as_string(), chains)),
        seeding_(arguments),
        chains_(std::move(chains)) {}

  static std::vector<Chain> parse_chains(const Json& arguments) {
    std::vector<Chain> chains;
    for (const Json& steps : arguments.at("chains").as_list()) {
      Chain& chain = chains.emplace_back();
      for (const Json& step : steps.as_list()) {
        chain.push_back(make_operator(step.at("name").as_string(), step.at("arguments")));
        if (chain.back()->venue() != Venue::kNative)
          fail(ErrorKind::kType, chain.back()->name(), " cannot run inside another operator");
      }
    }
    return chains;
  }

  static std::string label(const std::string& kind, const std::vector<Chain>& chains) {
    constexpr size_t kLongest = 80;
    std::string inner;
    for (const Chain& chain : chains) {
      for (const ElementStagePtr& stage : chain) {
        if (inner.size() > kLongest) return concat(kind, "(", inner, ", ...)");
        if (!inner.empty()) inner += &stage == chain.data() ? " | " : ", ";
        inner += stage->name();
      }
    }
    return concat(kind, "(", inner, ")");
  }

  // An operator returned gaps. The error makes the engine call this stage for each row alone.
  static Block with_gaps(const Block& made, size_t rows) {
    if (rows > 1) fail(ErrorKind::kRuntime, "an inner operator left out an element");
    return made;
  }

  const Seeding seeding_;
  const std::vector<Chain> chains_;
};

class RandomChoice final : public Branch {
 public:
  explicit RandomChoice(const Json& arguments)
      : Branch(arguments), bounds_(parse_numbers(arguments, "weights")) {
    expect_one_for_each_chain(bounds_.size());
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
    for (double& bound : bounds_) bound /= bounds_.back();
  }

 private:
  std::vector<size_t> choose(const ColumnPtr& /*input*/, std::vector<Draws>& draws,
                             Workspace& /*workspace*/) const override {
    std::vector<size_t> choices;
    choices.reserve(draws.size());
    for (Draws& row : draws) {
      const auto found = std::upper_bound(bounds_.begin(), bounds_.end() - 1, row.uniform());
      choices.push_back(found - bounds_.begin());
    }
    return choices;
  }

  std::vector<double> bounds_;
};

class Choose final : public Branch {
 public:
  explicit Choose(const Json& arguments)
      : Branch(arguments), field_(one_field(arguments.at("field").as_string())) {
    const Json::List& values = arguments.at("values").as_list();
    expect_one_for_each_chain(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (const auto* name = std::get_if<std::string>(&values[i].value())) {
        by_name_[*name] = i;
      } else {
        by_number_[values[i].as_int()] = i;
      }
    }
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    Branch::narrowed(needed);
    field_.narrow(needed);
    return nullptr;
  }

 private:
  std::vector<size_t> choose(const ColumnPtr& input, std::vector<Draws>& /*draws*/,
                             Workspace& workspace) const override {
    std::vector<size_t> choices;
    field_.apply(input, workspace, [&](const ColumnPtr& values) {
      for (size_t row = 0; row < values->rows; ++row)
        choices.push_back(look_up(*values->as<ArrayColumn>(), row));
      return values;
    });
    return choices;
  }

  size_t look_up(const ArrayColumn& values, size_t row) const {
    if (is_float(values.dtype) || values.shapes.items(row) != 1) {
      fail(ErrorKind::kType, "expected one integer or string, not ", describe(values), " of shape ",
           describe_shape(values.shapes[row]));
    }
    if (is_string(values.dtype)) {
      const std::string_view name = values.strings(row)[0];
      const auto found = by_name_.find(name);
      if (found == by_name_.end())
        fail(ErrorKind::kValue, "no operator is given for ", quote(name));
      return found->second;
    }
    int64_t number = 0;
    converter(values.dtype, DType::kInt64)(values.row(row), reinterpret_cast<char*>(&number), 1);
    if (values.dtype == DType::kUInt64 && number < 0)
      fail(ErrorKind::kValue, "no operator is given for ", static_cast<uint64_t>(number));
    const auto found = by_number_.find(number);
    if (found == by_number_.end()) fail(ErrorKind::kValue, "no operator is given for ", number);
    return found->second;
  }

  const Fields field_;
  std::map<std::string, size_t, std::less<>> by_name_;
  std::map<int64_t, size_t> by_number_;
};

// Both take key; name, for the label; and chains, lists of operators as {"name", "arguments"}.
// weights, one for each chain.
const Registration kRandomChoice("RandomChoice", construct<RandomChoice>);
// field, a key; values, the integer or string that stands for each chain.
const Registration kChoose("Choose", construct<Choose>);

}  // namespace
}  // namespace headrace::ops::augment
