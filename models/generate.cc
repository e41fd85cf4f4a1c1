#include "weft/models/generate.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"

namespace weft {
namespace {

Spec WholeSpec(const DeviceMesh& mesh, const Shape& shape, DType dtype, DeviceKind device) {
  return {mesh, shape, Placements(mesh.ndim(), Replicate()), dtype, device};
}

// The model's stages, wherever they were bound, each called with what `arguments` holds at the
// time.
Pipeline ConnectForDecoding(World& world, LanguageModel& model, const DecoderArguments& arguments) {
  const Pipe pipe(world, model);
  std::vector<Stage> stages;
  for (const std::shared_ptr<nn::Sequential>& module : pipe.stages()) {
    const auto forward = [module, &arguments](const Values& inputs) -> Values {
      return (*module)(inputs.tensor(), nn::Arguments(arguments));
    };
    stages.push_back({module->mesh(), forward, module->device()});
  }
  return {world, std::move(stages), {.schedule = ScheduleKind::kForwardOnly}};
}

// What the ranks outside the head's mesh see of the logits: their spec, and no values.
DTensor LogitsElsewhere(nn::Module& head, const ModelConfig& config, int64_t positions) {
  const Spec hidden = WholeSpec(head.mesh(), {1, positions, config.width},
                                head.Parameters().front()->dtype(), head.device());
  return head(Full(head.world(), hidden, 0));
}

// The next token, or -1 if the logits are not finite. Collective over the logits' mesh.
DTensor Choose(const DTensor& logits, const Spec& id, const Sampling& sampling,
               std::mt19937_64& random) {
  if (sampling.greedy()) {
    // NaN counts as the largest.
    const auto [largest, index] = Max(logits, -1);
    return Where(Abs(largest) < INFINITY, index, -1).Redistribute(id);
  }
  const Tensor whole = logits.FullTensor();
  if (whole.device().kind() == DeviceKind::kMeta) return Full(logits.world(), id, 0);
  // The standard fixes the generator's output, but not that of its distributions.
  const double uniform = std::ldexp(static_cast<double>(random() >> 11), -53);
  return Full(logits.world(), id,
              internal::Sample(whole.ToVector<float>(), sampling, uniform).value_or(-1));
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
  nn::Module &embedding = *model.children().front(), &head = *model.children().back();
  World& world = embedding.world();
  const StrictScope strict(world);
  const NoGradScope no_grad(world);
  // A pipeline's call advances the random position, which a training loop around this one counts
  // on.
  internal::RandomState& draws = internal::Context::Of(world).random;
  const internal::ScopedValue keep_draws(draws, draws);
  const absl::Cleanup keep_mode = [&model, training = model.training()] { model.Train(training); };
  model.Eval();

  KeyValueCache cache(std::ssize(prompt) + std::max<int64_t>(options.tokens - 1, 0));
  DecoderArguments arguments = {.cache = &cache, .last_only = !options.on_prompt_logits};
  Pipeline pipeline = ConnectForDecoding(world, model, arguments);
  const bool has_head = head.mesh().Contains(world.rank());
  // Returns the logits on the head's ranks, and no tensor on the others.
  const auto feed = [&](const std::vector<int64_t>& tokens) {
    const DeviceMesh& first = embedding.mesh();
    const DTensor row = FromVector(world, first, {1, std::ssize(tokens)},
                                   Placements(first.ndim(), Replicate()), tokens);
    const Microbatch microbatch = {.inputs = MoveTo(row, embedding.device())};
    const std::vector<Values> outputs = pipeline.Forward({&microbatch, 1});
    arguments.first_position += std::ssize(tokens);
    return has_head ? outputs[0].tensor() : DTensor();
  };

  DTensor logits = feed(prompt);
  if (options.on_prompt_logits) {
    if (!has_head) logits = LogitsElsewhere(head, model.config(), std::ssize(prompt));
    options.on_prompt_logits(Squeeze(logits, 0));
    logits = Slice(logits, 1, -1);
  }
  const Spec at_head = WholeSpec(head.mesh(), {1, 1}, DType::kI64, head.device());
  const Spec everywhere = WholeSpec(mesh, {1, 1}, DType::kI64, head.device());
  std::mt19937_64 random(world.seed());
  std::vector<int64_t> ids;
  while (std::ssize(ids) < options.tokens) {
    if (!ids.empty()) logits = feed({ids.back()});
    const DTensor id =
        has_head ? Choose(logits, at_head, options.sampling, random) : Full(world, at_head, 0);
    ids.push_back(id.Redistribute(everywhere).ItemOr<int64_t>(0));
    if (ids.back() < 0) {
      FailRun("the model's logits are not finite, so no token can be chosen from them");
    }
    if (options.on_token) options.on_token(ids.back());
    if (std::ranges::count(options.end_tokens, ids.back()) != 0) break;
  }
  return ids;
}

}  // namespace weft
