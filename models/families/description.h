#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/models/model_config.h"

// What sets one family's decoder apart from another's. The sizes come from the ModelConfig. A
// dropout rate that is unset means that the family has no such layer.
namespace weft::internal {

// kOffsetRmsNorm multiplies by 1 + its weight, which starts at 0.
enum class NormKind : uint8_t { kLayerNorm, kRmsNorm, kOffsetRmsNorm };

struct ProjectionDescription {
  bool bias = false;
  bool inputs_first = false;  // The weight is [inputs, outputs], as GPT-2's files hold it.
  double deviation = 0;       // The standard deviation of the first weights.
};

struct EmbeddingDescription {
  bool learned_positions = false;
  std::optional<double> dropout;
  std::optional<double> multiplier;  // Of the tokens' vectors.
};

struct AttentionDescription {
  // One projection makes the queries, keys and values. Each head then has keys of its own.
  bool fused = false;
  ProjectionDescription in, out;
  std::vector<double> rotary_frequencies;  // Empty if queries and keys are not rotated.
  std::optional<double> scale;             // By default 1 / sqrt(head_dim).
  std::optional<double> output_dropout;
  // Each head's query and key are normalised before they are rotated.
  std::optional<NormKind> query_key_norm;
  int64_t window = 0;  // As in AttentionOptions.
};

struct MlpDescription {
  // The activation of one projection multiplies a second one, as in SwiGLU.
  bool gated = false;
  ProjectionDescription in, out;
  std::optional<double> output_dropout;
  // It is the config's mixture of experts, which is gated and has no biases.
  bool routed = false;
};

// The attention and the MLP each have a norm before them and a residual connection around them.
struct BlockDescription {
  NormKind norm;
  AttentionDescription attention;
  MlpDescription mlp;
  bool output_norms = false;  // Each also has a norm after it, inside the residual connection.
};

struct DecoderDescription {
  EmbeddingDescription embedding;
  std::vector<BlockDescription> blocks;
  NormKind final_norm;
  std::optional<double> logit_cap;  // The logits become cap * tanh(logits / cap).
};

}  // namespace weft::internal
