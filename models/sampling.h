#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace weft {

// How the next token is chosen. The three apply in this order, as in transformers.
struct Sampling {
  double temperature = 0;  // Divides the logits. 0 takes the likeliest token.
  int64_t top_k = 0;       // Keeps this many tokens, and any that tie with the last. 0 keeps all.
  double top_p = 1;        // Keeps the fewest likeliest tokens that hold this much probability.

  bool greedy() const { return temperature == 0 || top_k == 1; }
  // Throws if a value is out of range.
  void Check() const;
};

namespace internal {

// The token at `uniform`, in [0, 1), along the kept tokens' probabilities, or none if the logits
// are not finite. The tokens are laid out by id, so that rounding, which differs between meshes,
// seldom changes the choice. The sampling must not be greedy.
std::optional<int64_t> Sample(std::span<const float> logits, const Sampling& sampling,
                              double uniform);

}  // namespace internal
}  // namespace weft
