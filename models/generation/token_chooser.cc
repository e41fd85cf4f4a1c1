#include "weft/models/generation/token_chooser.h"

#include <cmath>
#include <utility>

#include "weft/dtensor/ops/ops.h"
#include "weft/models/generation/decoding_pipeline.h"

namespace weft::internal {

TokenChooser::TokenChooser(nn::Module& head, DeviceMesh mesh, bool split_rows,
                           const GenerateOptions& options)
    : head_(head),
      mesh_(std::move(mesh)),
      split_rows_(split_rows),
      sampling_(options.sampling),
      seed_(options.seed.value_or(head.world().seed())) {}

Spec TokenChooser::IdsSpec(int64_t rows) const {
  return RowsSpec(head_, {rows, 1}, DType::kI64, split_rows_);
}

DTensor TokenChooser::Prepare(const DTensor& logits) const {
  if (!on_device()) {
    return logits.Redistribute(RowsSpec(head_, logits.shape(), logits.dtype(), split_rows_));
  }
  // NaN counts as the largest.
  const auto [largest, index] = Max(logits, -1);
  return Where(Abs(largest) < INFINITY, index, -1).Redistribute(IdsSpec(logits.size(0)));
}

double TokenChooser::Draw(int64_t prompt) {
  // An odd step near 2^64 / phi keeps the prompts of neighbouring seeds apart.
  const uint64_t seed = seed_ + static_cast<uint64_t>(prompt) * 0x9E3779B97F4A7C15;
  std::mt19937_64& random = generators_.try_emplace(prompt, seed).first->second;
  // The standard fixes the generator's output, but not that of its distributions.
  return std::ldexp(static_cast<double>(random() >> 11), -53);
}

std::vector<int64_t> TokenChooser::Choose(const ModelPass& pass, const DTensor& prepared,
                                          const Prompts& prompts,
                                          const std::vector<Completion>& completions) {
  World& world = head_.world();
  const int64_t rows = pass.places.shape()[0];
  const bool dry = world.device(head_.device()).kind() == DeviceKind::kMeta;
  std::vector<int64_t> ids(rows);
  if (prepared.defined() && !on_device() && !dry) {
    const Box own = prepared.box();
    for (const auto& [place, row, prompt] : pass.answers) {
      if (place < own.offset[0] || place >= own.offset[0] + own.shape[0]) continue;
      std::vector<float> logits =
          prepared.local().Narrow(0, place - own.offset[0], 1).ToVector<float>();
      PenalizeRepeats(logits, sampling_.repetition_penalty,
                      {prompts[prompt], completions[prompt].ids});
      ids[place] = Sample(logits, sampling_, Draw(prompt)).value_or(-1);
    }
  }
  const DTensor chosen =
      prepared.defined() && on_device()
          ? prepared
          : Tabulated(world, IdsSpec(rows), [&](int64_t row, int64_t) { return ids[row]; });
  const DTensor everywhere = chosen.Redistribute(mesh_, Placements(mesh_.ndim(), Replicate()));
  return dry ? ids : everywhere.local().ToVector<int64_t>();
}

}  // namespace weft::internal
