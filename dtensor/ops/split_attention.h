#pragma once

#include "weft/dtensor/ops/attention_call.h"

// Attention over positions that are split across ranks, which is context parallelism. These are the
// Decompose of attention and of its gradient. SequenceSplit says who computes what. The keys that a
// rank's queries see arrive while it computes, and are not kept: the gradient fetches them again.
namespace weft::internal {

DTensors SplitAttention(const AttentionInputs& inputs, const AttentionSettings& settings, Inputs in,
                        Specs out);
DTensors SplitAttentionGrad(const AttentionInputs& inputs, const AttentionSettings& settings,
                            Inputs in, Specs out);

}  // namespace weft::internal
