#pragma once

#include <span>
#include <string>

#include "weft/dtensor/context.h"
#include "weft/dtensor/plan/route.h"

namespace weft::internal {

// One rank's part in one Step, ready to run any number of times.
class RoutedStep {
 public:
  RoutedStep(Context& context, const Step& step);

  const Step& step() const { return step_; }
  const Route& route() const { return route_; }
  ReduceOp op() const { return op_; }

  // Takes the rank's shard before the step and returns its shard after it. Either is undefined
  // outside its mesh. The result is written into `into` if that is given. With `work`, a collective
  // is only started, and the caller must call Finish after waiting for it.
  Tensor Run(const Tensor& source, const Tensor& into = {}, Work* work = nullptr) const;
  void Finish(const Tensor& result) const;

  // Issues the step's collective on these tensors, one for each piece of the route.
  // `in_a_row` says that on every member the pieces follow each other in one contiguous tensor.
  void Issue(std::span<const Tensor> sends, std::span<const Tensor> receives, bool in_a_row,
             Work* work) const;

 private:
  Tensor NewTarget() const;
  void CopyKept(const Tensor& source, const Tensor& target) const;
  Tensor Spread(const Tensor& source) const;
  void Communicate(const Tensor& source, const Tensor& target, Work* work) const;

  Context& context_;
  Step step_;
  Route route_;
  std::string axes_;
  std::vector<int> to_, from_;
  ReduceOp op_ = ReduceOp::kSum;
  bool pieces_in_a_row_ = false;
  int64_t averaged_ = 1;  // What a reduction's sum is divided by.
  // The group is made on first use, because making it is collective and planning must not be.
  mutable Communicator* group_ = nullptr;
};

}  // namespace weft::internal
