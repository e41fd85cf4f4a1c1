#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/mesh/spec.h"

namespace weft {

namespace internal {
class Propagation;
}  // namespace internal

// How an op's dims relate, as data. It never mentions a mesh.
//
// Each dim of each tensor is named by a letter, its factor, as in "mk,kn->mn". Dims with one factor
// have one size and are split alike. A factor that every output has may be split. One that an
// output lacks is kept whole, unless it Reduces or Decomposes. '_' marks a dim that is never split;
// in an output its size is 1. Partial inputs are reduced first, unless Linear or Keeps says
// otherwise. Outputs have the first input's dtype.
class Rule {
 public:
  explicit Rule(std::string_view signature);
  Rule(std::vector<std::string> inputs, std::vector<std::string> outputs);

  // "abc" for 3: factors for the dims of a tensor. Upper-case letters are left for other uses.
  static std::string Factors(int ndim);
  // The factors of a tensor that is broadcast to `to`, whose factors are the first of "abc...".
  static std::string Broadcast(const Shape& shape, const Shape& to);

  // These factors are never split.
  Rule& Whole(std::string_view factors);
  // Splitting one of these leaves a Partial(op) in the outputs that lack it.
  Rule& Reduces(std::string_view factors, ReduceOp op = ReduceOp::kSum);
  // Run needs these whole. Where an input has one split, it stays so and Decompose is called
  // instead. Their dims may differ in size, and replicated inputs stay replicated.
  Rule& Decomposes(std::string_view factors);

  // The op is linear in these inputs together, so they may stay Partial(sum) or Partial(avg) on an
  // axis where the others are replicated: add has {0, 1}, and matmul has both {0} and {1}.
  Rule& Linear(std::vector<int> inputs);
  // These may stay Partial(op) together.
  Rule& Keeps(std::vector<int> inputs, ReduceOp op);
  // The op only moves the elements of these, so they may stay any kind of Partial together.
  Rule& Moves(const std::vector<int>& inputs);
  // This input is added to the first output, like a bias, so it is made Partial wherever that is.
  Rule& Addend(int input);

  // An output's shape, where the factors do not give it. If a dim's size differs from its factor's,
  // as in a reshape, the factor is split only where both dims are cut at the same fractions.
  Rule& OutputShape(const Shape& shape, int output = 0);
  Rule& OutputDType(DType dtype, int output = 0);

 private:
  friend class internal::Propagation;

  struct PartialSet {
    std::vector<int> inputs;
    ReduceOp op;
  };
  struct Output {
    std::string factors;
    std::optional<Shape> shape;
    std::optional<DType> dtype;
  };

  std::vector<std::string> inputs_;
  std::vector<Output> outputs_;
  std::string whole_, decomposed_, reduced_;
  std::vector<ReduceOp> reductions_;  // One for each of reduced_.
  std::vector<PartialSet> partial_sets_;
  std::vector<int> addends_;
  bool moves_ = false;
};

// The shape that NumPy broadcasting gives. Throws if there is none.
Shape BroadcastShapes(const Shape& a, const Shape& b);

}  // namespace weft
