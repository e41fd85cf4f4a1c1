#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

namespace weft {

// How the next token is chosen. As in transformers, the penalty applies first, and then the other
// three in their order.
struct Sampling {
  double temperature = 0;  // Divides the logits. 0 takes the likeliest token.
  int64_t top_k = 0;       // Keeps this many tokens, and any that tie with the last. 0 keeps all.
  double top_p = 1;        // Keeps the fewest likeliest tokens that hold this much probability.
  // Makes the tokens that the prompt and its continuation already have less likely. It divides
  // their positive logits and multiplies their negative ones.
  double repetition_penalty = 1;

  bool greedy() const { return temperature == 0 || top_k == 1; }
  // Throws if a value is out of range.
  void Check() const;
};

namespace internal {

// Applies a repetition penalty, once, to each token that is in any of the texts.
void PenalizeRepeats(std::span<float> logits, double penalty,
                     std::initializer_list<std::span<const int64_t>> texts);

// The token at `uniform`, in [0, 1), along the kept tokens' probabilities, or none if the logits
// are not finite. The tokens are laid out by id, so that rounding, which differs between meshes,
// seldom changes the choice. A greedy sampling takes the first of the likeliest.
std::optional<int64_t> Sample(std::span<const float> logits, const Sampling& sampling,
                              double uniform);

}  // namespace internal
}  // namespace weft
