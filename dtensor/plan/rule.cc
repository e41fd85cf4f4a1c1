#include "weft/dtensor/plan/rule.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "weft/base/error.h"

namespace weft {
namespace {

// The comma-separated terms on one side of the arrow.
std::vector<std::string> Terms(std::string_view signature, bool outputs) {
  const size_t arrow = signature.find("->");
  if (arrow == signature.npos) Fail("rule {:?} has no \"->\"", signature);
  std::vector<std::string> terms;
  for (std::string_view term :
       absl::StrSplit(outputs ? signature.substr(arrow + 2) : signature.substr(0, arrow), ',')) {
    terms.emplace_back(absl::StripAsciiWhitespace(term));
  }
  return terms;
}

void CheckFactors(std::string_view term) {
  for (char factor : term) {
    if (factor == '_') continue;
    if (!absl::ascii_isalpha(factor)) Fail("rule term {:?}: factors are letters or _", term);
    if (term.find(factor) != term.rfind(factor)) Fail("rule term {:?} has {} twice", term, factor);
  }
}

}  // namespace

Rule::Rule(std::string_view signature) : Rule(Terms(signature, false), Terms(signature, true)) {}

Rule::Rule(std::vector<std::string> inputs, std::vector<std::string> outputs)
    : inputs_(std::move(inputs)) {
  if (inputs_.empty() || outputs.empty()) Fail("a rule needs an input and an output");
  for (const std::string& term : inputs_) CheckFactors(term);
  for (std::string& term : outputs) {
    CheckFactors(term);
    outputs_.push_back({std::move(term)});
  }
}

std::string Rule::Factors(int ndim) {
  return std::string(std::string_view("abcdefghijklmnop").substr(0, ndim));
}

std::string Rule::Broadcast(const Shape& shape, const Shape& to) {
  const int missing = to.size() - shape.size();
  if (missing < 0 || BroadcastShapes(shape, to) != to) {
    Fail("shape {} does not broadcast to {}", shape, to);
  }
  std::string factors = Factors(to.size()).substr(missing);
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != to[dim + missing]) factors[dim] = '_';
  }
  return factors;
}

Rule& Rule::Whole(std::string_view factors) {
  whole_ += factors;
  return *this;
}

Rule& Rule::Reduces(std::string_view factors, ReduceOp op) {
  if (op == ReduceOp::kAvg) Fail("uneven shards cannot be averaged: sum, and divide by the count");
  reduced_ += factors;
  reductions_.resize(reduced_.size(), op);
  return *this;
}

Rule& Rule::Decomposes(std::string_view factors) {
  decomposed_ += factors;
  return *this;
}

Rule& Rule::Linear(std::vector<int> inputs) {
  Keeps(inputs, ReduceOp::kSum);
  return Keeps(std::move(inputs), ReduceOp::kAvg);
}

Rule& Rule::Keeps(std::vector<int> inputs, ReduceOp op) {
  for (int input : inputs) {
    if (input < 0 || input >= std::ssize(inputs_)) Fail("the rule has no input {}", input);
  }
  partial_sets_.push_back({std::move(inputs), op});
  return *this;
}

Rule& Rule::Moves(const std::vector<int>& inputs) {
  moves_ = true;
  return Linear(inputs).Keeps(inputs, ReduceOp::kMax).Keeps(inputs, ReduceOp::kMin);
}

Rule& Rule::Addend(int input) {
  if (input < 0 || input >= std::ssize(inputs_)) Fail("the rule has no input {}", input);
  addends_.push_back(input);
  return *this;
}

Rule& Rule::OutputShape(const Shape& shape, int output) {
  if (output < 0 || output >= std::ssize(outputs_)) Fail("the rule has no output {}", output);
  outputs_[output].shape = shape;
  return *this;
}

Rule& Rule::OutputDType(DType dtype, int output) {
  if (output < 0 || output >= std::ssize(outputs_)) Fail("the rule has no output {}", output);
  outputs_[output].dtype = dtype;
  return *this;
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  const bool a_longer = a.size() >= b.size();
  Shape result = a_longer ? a : b;
  const Shape& shorter = a_longer ? b : a;
  for (int dim = 0; dim < shorter.size(); ++dim) {
    int64_t& size = result[dim + result.size() - shorter.size()];
    if (size == 1) {
      size = shorter[dim];
    } else if (shorter[dim] != 1 && shorter[dim] != size) {
      Fail("shapes {} and {} do not broadcast: {} against {}", a, b, a_longer ? size : shorter[dim],
           a_longer ? shorter[dim] : size);
    }
  }
  return result;
}

}  // namespace weft
