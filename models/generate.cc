#include "weft/models/generate.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "weft/base/error.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/models/decode_state.h"

namespace weft {
namespace {

DTensor ReplicateOn(const DTensor& x, const DeviceMesh& mesh, DeviceKind device) {
  return x.Redistribute(
      Spec(mesh, x.shape(), Placements(mesh.ndim(), Replicate()), x.dtype(), device));
}

// Runs a model over a sequence piece by piece, and leaves it as it was found.
class Decoder {
 public:
  Decoder(LanguageModel& model, int64_t capacity)
      : model_(model),
        world_(model.children().front()->world()),
        no_grad_(world_),
        strict_(world_),
        was_training_(model.training()),
        state_(model.decode_state(), {.capacity = capacity}) {
    model.Eval();
  }
  Decoder(const Decoder&) = delete;
  ~Decoder() { model_.Train(was_training_); }

  World& world() const { return world_; }

  // The logits that follow each of `ids`, or the last alone: [1, positions, vocabulary].
  DTensor Feed(const std::vector<int64_t>& ids, bool last_only) {
    model_.decode_state().last_only = last_only;
    const DeviceMesh& first = model_.children().front()->mesh();
    DTensor x =
        FromVector(world_, first, {1, std::ssize(ids)}, Placements(first.ndim(), Replicate()), ids);
    // A rank only works out specs for the layers of other stages.
    for (const std::shared_ptr<nn::Module>& layer : model_.children()) {
      if (x.mesh() != layer->mesh() || x.spec().device() != layer->device()) {
        x = ReplicateOn(x, layer->mesh(), layer->device());
      }
      x = (*layer)(x);
    }
    model_.decode_state().position += std::ssize(ids);
    return x;
  }

 private:
  LanguageModel& model_;
  World& world_;
  NoGradScope no_grad_;
  StrictScope strict_;
  bool was_training_;
  internal::ScopedValue<internal::DecodeState> state_;
};

int64_t Choose(const DTensor& logits, const DeviceMesh& mesh, const Sampling& sampling,
               std::mt19937_64& random) {
  const DeviceKind device = logits.spec().device();
  if (sampling.greedy()) {
    // NaN counts as the largest.
    const auto [largest, id] = Max(logits, -1);
    const DTensor checked = Where(Abs(largest) < INFINITY, id, -1);
    const auto chosen = ReplicateOn(checked, mesh, device).ItemOr<int64_t>(0);
    if (chosen < 0) internal::FailLogitsNotFinite();
    return chosen;
  }
  const Tensor whole = ReplicateOn(logits, mesh, device).local();
  if (whole.device().kind() == DeviceKind::kMeta) return 0;
  // The standard fixes the generator's output, but not that of its distributions.
  const double uniform = std::ldexp(static_cast<double>(random() >> 11), -53);
  return internal::Sample(whole.ToVector<float>(), sampling, uniform);
}

}  // namespace

void CheckGeneration(const ModelConfig& config, const std::vector<int64_t>& prompt,
                     const GenerateOptions& options) {
  options.sampling.Check();
  if (options.tokens < 0) Fail("the number of new tokens cannot be negative: {}", options.tokens);
  if (prompt.empty()) Fail("the prompt is empty: a model needs at least one token to continue");
  const int64_t length = std::ssize(prompt);
  if (length > config.context) {
    Fail("the prompt has {} tokens, more than the model's context length of {}", length,
         config.context);
  }
  // The last new token is never fed back, so it needs no position.
  if (const int64_t room = config.context - length + 1; options.tokens > room) {
    Fail(
        "the prompt has {} tokens, so the model's context length of {} leaves room for {} new "
        "one{}, not {}",
        length, config.context, room, room == 1 ? "" : "s", options.tokens);
  }
  for (int64_t id : prompt) {
    if (id < 0 || id >= config.vocabulary) {
      Fail("the prompt has token {}, outside the model's vocabulary of {}", id, config.vocabulary);
    }
  }
}

std::vector<int64_t> Generate(LanguageModel& model, const DeviceMesh& mesh,
                              const std::vector<int64_t>& prompt, const GenerateOptions& options) {
  CheckGeneration(model.config(), prompt, options);
  Decoder decoder(model, std::ssize(prompt) + std::max<int64_t>(options.tokens - 1, 0));
  DTensor logits = decoder.Feed(prompt, options.on_prompt_logits == nullptr);
  if (options.on_prompt_logits) {
    options.on_prompt_logits(Squeeze(logits, 0));
    logits = Slice(logits, 1, -1);
  }
  std::mt19937_64 random(decoder.world().seed());
  std::vector<int64_t> ids;
  while (std::ssize(ids) < options.tokens) {
    if (!ids.empty()) logits = decoder.Feed({ids.back()}, true);
    ids.push_back(Choose(logits, mesh, options.sampling, random));
    if (options.on_token) options.on_token(ids.back());
    if (std::ranges::count(options.end_tokens, ids.back()) != 0) break;
  }
  return ids;
}

}  // namespace weft
