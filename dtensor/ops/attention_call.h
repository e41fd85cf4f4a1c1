#pragma once

#include <string>
#include <vector>

#include "weft/dtensor/op.h"
#include "weft/dtensor/random_state.h"
#include "weft/kernels/builtin/attention_args.h"

// What attention's ops hold, and how a rank's part of a call becomes the kernels' arguments.
namespace weft::internal {

// The settings that are no part of a plan's key.
struct AttentionSettings {
  kernels::AttentionArgs args;
  RandomDraw draw;
  bool has_positions = false;  // Whether a tensor gives the queries' positions.

  // Returns the kernel's arguments for a part of the scores, which have the global shape `scores`,
  // [batch, queries, kv_heads, group, keys]. The part starts at `corner`.
  kernels::AttentionArgs ArgsAt(const Shape& scores, const Dims& corner) const;
};

// Describes an op's inputs. They begin with the query, the key, the value and then the masks that
// it has. The gradient's ops go on with the output, the log-sum-exp and the output's gradient.
struct AttentionInputs {
  bool spans, bias;
  // Whether the keys' positions are split over the same axes as the queries'.
  bool split_keys = false;

  int bias_input() const { return spans ? 4 : 3; }
  int end() const { return bias_input() + (bias ? 1 : 0); }

  std::string KeyFactors() const { return split_keys ? "bskd" : "btkd"; }
  // A dim of a mask that is broadcast has no factor.
  std::vector<std::string> Factors(Specs in) const;

  // `in` holds the parts of the inputs, up to end(), that one call of a kernel works on.
  kernels::AttentionTensors Tensors(std::span<const Tensor> in, const Tensor& out,
                                    const Tensor& log_sum_exp) const;

  friend bool operator==(AttentionInputs, AttentionInputs) = default;
  template <typename H>
  friend H AbslHashValue(H state, AttentionInputs inputs) {
    return H::combine(std::move(state), inputs.spans, inputs.bias, inputs.split_keys);
  }
};

}  // namespace weft::internal
