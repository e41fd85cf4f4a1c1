#pragma once

// Defining an op. An op is a struct whose fields are its attributes:
//
//   static constexpr std::string_view kName;       // or std::string_view name() const
//   Rule MakeRule(Specs in) const;                 // checks the inputs; says what may be split
//   void Run(const Shards& shards) const;          // the local computation; never communicates
//
// and optionally:
//
//   Tensor View(const Shards& shards) const;       // in place of Run: the shard, made by the op
//   DTensors Decompose(Inputs in, Specs out) const;  // in other ops, if the rule Decomposes
//   DTensors Grad(const GradCall& call) const;     // in other ops; one for each input
//   Saves saves() const;                           // what Grad reads; by default, the inputs
//   static constexpr bool kCostly = true;          // SelectiveRecompute keeps its results
//   static constexpr bool kLinewise = true;        // these two are for exact mode, which an op
//   DTensors Exact(Inputs in, Specs out) const;    // supports without them; see docs/exact.md
//
// Fields are compared with == and hashed with Abseil to find a cached plan. An Error thrown by
// MakeRule gains the op's name and the inputs' specs.

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "weft/dtensor/attributes.h"
#include "weft/dtensor/dtensor.h"
#include "weft/dtensor/plan/rule.h"

namespace weft {

using DTensors = std::vector<DTensor>;
using Inputs = std::span<const DTensor>;
using Specs = std::span<const Spec>;

namespace internal {

class SavedTensor;
struct CallBuilder;

// The facts of a plan that one rank's Run needs.
struct ShardLayout {
  std::vector<Spec> input_specs, output_specs;
  std::vector<Box> input_boxes, output_boxes;
  Device* device = nullptr;
  bool first_addend = true;
};

}  // namespace internal

// One rank's part of a call. Inputs may have any strides, and any shard may be empty. Outputs are
// contiguous and not initialised.
class Shards {
 public:
  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Tensor& in(int i) const { return internal::StateOf(*inputs_[i]).local; }
  const Tensor& out(int i = 0) const { return internal::StateOf(outputs_[i]).local; }

  // Where the shards lie in their global tensors.
  const Box& in_box(int i) const { return layout_.input_boxes[i]; }
  const Box& out_box(int i = 0) const { return layout_.output_boxes[i]; }
  const Spec& in_spec(int i) const { return layout_.input_specs[i]; }
  const Spec& out_spec(int i = 0) const { return layout_.output_specs[i]; }

  // Whether this is the rank that adds a constant, where the first output is a pending sum.
  bool first_addend() const { return layout_.first_addend; }
  // Whether out(0) is in(0). Only under ApplyInPlace.
  bool in_place() const {
    return !outputs_.empty() && &internal::StateOf(outputs_[0]) == &internal::StateOf(*inputs_[0]);
  }

  // An op computes by running kernels here, as in `device().Run(MyKernel{in(0), out()})`.
  Device& device() const { return *layout_.device; }

 private:
  friend struct internal::CallBuilder;

  Shards(const internal::ShardLayout& layout, std::span<const DTensor* const> inputs,
         std::span<const DTensor> outputs)
      : layout_(layout), inputs_(inputs), outputs_(outputs) {}

  const internal::ShardLayout& layout_;
  std::span<const DTensor* const> inputs_;
  std::span<const DTensor> outputs_;
};

// The tensors that an op's Grad reads.
struct Saves {
  uint64_t inputs = 0;  // Bit i for input i; the last bit for all later ones.
  bool outputs = false;

  static constexpr Saves Nothing() { return {}; }
  static constexpr Saves Input(int i) { return {uint64_t{1} << i}; }
  static constexpr Saves AllInputs() { return {~uint64_t{0}}; }
  static constexpr Saves Outputs() { return {0, true}; }
  friend constexpr Saves operator|(Saves a, Saves b) {
    return {a.inputs | b.inputs, a.outputs || b.outputs};
  }
};

// What Grad is given. It returns a gradient of the input's shape and dtype, in any layout, for each
// wanted input; the others may be undefined or left off the end. Weight gradients can be asked for
// in a second call.
class GradCall {
 public:
  int input_count() const { return static_cast<int>(input_specs_.size()); }
  bool wanted(int i) const { return i < input_count() && wanted_[i]; }
  // Inputs as the op ran on them, after any reshard. `in` and `out` throw unless they were saved.
  const Spec& in_spec(int i) const { return input_specs_[i]; }
  DTensor in(int i) const;
  DTensor out(int i = 0) const;
  // Zeros for a float output that nothing used.
  const DTensor& dy(int i = 0) const { return output_grads_[i]; }

 private:
  friend struct internal::CallBuilder;

  GradCall(const std::vector<bool>& wanted, Specs input_specs, const internal::SavedTensor* saved,
           Inputs output_grads)
      : wanted_(wanted), input_specs_(input_specs), saved_(saved), output_grads_(output_grads) {}

  const std::vector<bool>& wanted_;
  Specs input_specs_;
  const internal::SavedTensor* saved_;  // The inputs, then the outputs.
  Inputs output_grads_;
};

namespace internal {

// Makes a Shards or a GradCall, which only the dispatcher and autograd may do.
struct CallBuilder {
  template <typename Call, typename... Parts>
  static Call Make(const Parts&... parts) {
    return Call(parts...);
  }
};

// An op's struct with its type erased. Members that it lacks are null.
struct OpType {
  std::string_view (*name)(const void* op);
  bool (*same_key)(const void* a, const void* b);
  std::shared_ptr<const void> (*copy)(const void* op, bool key_only);
  Rule (*make_rule)(const void* op, Specs in);
  void (*run)(const void* op, const Shards& shards);
  Tensor (*view)(const void* op, const Shards& shards);
  DTensors (*decompose)(const void* op, Inputs in, Specs out);
  DTensors (*exact)(const void* op, Inputs in, Specs out);
  DTensors (*grad)(const void* op, const GradCall& call);
  Saves (*saves)(const void* op);
  // This many leading inputs may stay in f16 when the output is f32, because Run widens them
  // itself.
  int narrow_inputs;
  bool costly;
  bool linewise;
};

template <typename Op>
constexpr OpType MakeOpType() {
  using Erased = const void*;
  using Typed = const Op*;
  OpType type = {};
  type.name = [](Erased op) -> std::string_view {
    if constexpr (requires { Op::kName; }) {
      return Typed(op)->kName;
    } else {
      return Typed(op)->name();
    }
  };
  type.same_key = [](Erased a, Erased b) {
    return boost::pfr::structure_tie(*Typed(a)) == boost::pfr::structure_tie(*Typed(b));
  };
  type.copy = [](Erased op, bool key_only) -> std::shared_ptr<const void> {
    return std::make_shared<Op>(key_only ? KeyOf(*Typed(op)) : *Typed(op));
  };
  type.make_rule = [](Erased op, Specs in) -> Rule { return Typed(op)->MakeRule(in); };
  if constexpr (requires { &Op::View; }) {
    type.view = [](Erased op, const Shards& shards) { return Typed(op)->View(shards); };
  } else {
    type.run = [](Erased op, const Shards& shards) { Typed(op)->Run(shards); };
  }
  if constexpr (requires { &Op::Decompose; }) {
    type.decompose = [](Erased op, Inputs in, Specs out) { return Typed(op)->Decompose(in, out); };
  }
  if constexpr (requires { &Op::Exact; }) {
    type.exact = [](Erased op, Inputs in, Specs out) { return Typed(op)->Exact(in, out); };
  }
  if constexpr (requires { &Op::Grad; }) {
    type.grad = [](Erased op, const GradCall& call) { return Typed(op)->Grad(call); };
  }
  type.saves = []([[maybe_unused]] Erased op) {
    if constexpr (requires { &Op::saves; }) {
      return Typed(op)->saves();
    } else {
      return Saves::AllInputs();
    }
  };
  if constexpr (requires { Op::kNarrowInputs; }) type.narrow_inputs = Op::kNarrowInputs;
  if constexpr (requires { Op::kCostly; }) type.costly = Op::kCostly;
  if constexpr (requires { Op::kLinewise; }) type.linewise = Op::kLinewise;
  return type;
}

template <typename Op>
inline constexpr OpType kOpType = MakeOpType<Op>();

struct OpRef {
  template <typename Op>
  explicit OpRef(const Op& op)
      : type(&kOpType<Op>), op(&op), hash(absl::HashOf(boost::pfr::structure_tie(op))) {}

  const OpType* type;
  const void* op;
  size_t hash;
};

DTensor DispatchOne(const OpRef& op, std::span<const DTensor* const> inputs);
DTensors DispatchAll(const OpRef& op, Inputs inputs);
void DispatchInPlace(const OpRef& op, std::span<const DTensor* const> inputs);
bool TryDispatchInPlace(const OpRef& op, std::span<const DTensor* const> inputs);

// Works like ApplyInPlace, but does nothing and returns false if that would take traffic, or if the
// op's output would not have the target's spec.
template <typename Op, typename... Rest>
bool TryApplyInPlace(const Op& op, DTensor& target, const Rest&... rest) {
  const std::array<const DTensor*, 1 + sizeof...(Rest)> inputs = {&target, &rest...};
  return TryDispatchInPlace(OpRef(op), inputs);
}

}  // namespace internal

// Runs an op that has one output.
template <typename Op, typename... Rest>
DTensor Apply(const Op& op, const DTensor& first, const Rest&... rest) {
  const std::array<const DTensor*, 1 + sizeof...(Rest)> inputs = {&first, &rest...};
  return internal::DispatchOne(internal::OpRef(op), inputs);
}

// Runs an op with any number of inputs and outputs.
template <typename Op>
DTensors ApplyAll(const Op& op, const DTensors& inputs) {
  return internal::DispatchAll(internal::OpRef(op), inputs);
}

// target = op(target, rest...), for every handle of `target`, which keeps its spec. The output must
// have the target's shape and dtype, and Run must allow out(0) to be in(0).
template <typename Op, typename... Rest>
void ApplyInPlace(const Op& op, DTensor& target, const Rest&... rest) {
  const std::array<const DTensor*, 1 + sizeof...(Rest)> inputs = {&target, &rest...};
  internal::DispatchInPlace(internal::OpRef(op), inputs);
}

}  // namespace weft
