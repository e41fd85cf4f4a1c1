#include "weft/models/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "weft/base/error.h"

namespace weft {

void Sampling::Check() const {
  if (!std::isfinite(temperature) || temperature < 0) {
    Fail("the temperature must be 0 or a positive number, not {}", temperature);
  }
  if (top_k < 0) Fail("top-k must be positive, or 0 to keep every token, not {}", top_k);
  if (!(top_p > 0 && top_p <= 1)) Fail("top-p must be above 0 and at most 1, not {}", top_p);
  if (!(repetition_penalty > 0 && std::isfinite(repetition_penalty))) {
    Fail("the repetition penalty must be above 0, not {}", repetition_penalty);
  }
}

namespace internal {
namespace {

float KthLargest(std::span<const float> values, int64_t k) {
  std::vector<float> largest(k);
  std::ranges::partial_sort_copy(values, largest, std::greater());
  return largest.back();
}

// Zeroes all but the fewest heaviest weights that hold `share` of the total.
void KeepHeaviest(std::vector<double>& weights, double share) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  // Those below this cannot make up the rest between them, so they need no sorting.
  const double floor = total * (1 - share) / static_cast<double>(weights.size());
  std::vector<size_t> order;
  for (size_t id = 0; id < weights.size(); ++id) {
    if (weights[id] >= floor) {
      order.push_back(id);
    } else {
      weights[id] = 0;
    }
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return weights[id]; });
  double held = 0;
  for (size_t id : order) {
    if (held >= share * total) weights[id] = 0;
    held += weights[id];
  }
}

}  // namespace

void PenalizeRepeats(std::span<float> logits, double penalty,
                     std::initializer_list<std::span<const int64_t>> texts) {
  if (penalty == 1) return;
  const auto factor = static_cast<float>(penalty);
  std::vector<bool> seen(logits.size());
  for (const std::span<const int64_t> text : texts) {
    for (const int64_t id : text) {
      if (!seen[id]) logits[id] = logits[id] < 0 ? logits[id] * factor : logits[id] / factor;
      seen[id] = true;
    }
  }
}

std::optional<int64_t> Sample(std::span<const float> logits, const Sampling& sampling,
                              double uniform) {
  const float highest = std::ranges::max(logits);
  if (!std::isfinite(highest) ||
      std::ranges::any_of(logits, [](float x) { return std::isnan(x); })) {
    return std::nullopt;
  }
  if (sampling.greedy()) return std::ranges::find(logits, highest) - logits.begin();
  const float lowest_kept = sampling.top_k > 0 && sampling.top_k < std::ssize(logits)
                                ? KthLargest(logits, sampling.top_k)
                                : -INFINITY;
  std::vector<double> weights(logits.size());
  for (size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] < lowest_kept) continue;
    weights[id] = std::exp((double{logits[id]} - highest) / sampling.temperature);
  }
  if (sampling.top_p < 1) KeepHeaviest(weights, sampling.top_p);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const double target = std::min(uniform * weights.back(), std::nextafter(weights.back(), 0.0));
  return std::ranges::upper_bound(weights, target) - weights.begin();
}

}  // namespace internal
}  // namespace weft
