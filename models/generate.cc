#include "weft/models/generate.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/nn/parameter_state.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/cuda/graphs.h"

namespace weft {
namespace {

Spec WholeSpec(const DeviceMesh& mesh, const Shape& shape, DType dtype, DeviceKind device) {
  return {mesh, shape, Placements(mesh.ndim(), Replicate()), dtype, device};
}

// Runs a model's stages, wherever they were bound, on a prompt and then on one token at a time. A
// token and its position lie in tensors that stay where they are, so a graph can replay the step.
class DecodingPipeline {
 public:
  DecodingPipeline(World& world, LanguageModel& model, int64_t capacity, bool last_only)
      : pipe_(world, model),
        cache_(capacity),
        arguments_{.cache = &cache_, .last_only = last_only},
        token_(OneNumber(*pipe_.stages().front())),
        pipeline_(world, MakeStages(), {.schedule = ScheduleKind::kForwardOnly}) {}

  // These two return the logits on the head's ranks, and no tensor on the others.
  DTensor ReadPrompt(const std::vector<int64_t>& prompt) {
    const DeviceMesh& mesh = token_.mesh();
    const DTensor row = FromVector(token_.world(), mesh, {1, std::ssize(prompt)},
                                   Placements(mesh.ndim(), Replicate()), prompt);
    return Forward(MoveTo(row, token_.spec().device()));
  }
  DTensor Step() { return Forward(token_); }

  // Sets the input of the next Step.
  void SetToken(int64_t token, int64_t position) {
    arguments_.first_position = position;
    Overwrite(token_, token);
    for (const DTensor& own : positions_) Overwrite(own, position);
  }

  // Whether the step is worth a CUDA graph. A graph keeps all that its step allocates, which would
  // be the whole model if a wrapper gathers or casts the parameters for each call.
  bool SuitsGraph() const {
    const auto used_as_stored = [](const nn::Parameter* parameter) {
      const internal::ParameterState& state = internal::ParameterState::Of(*parameter);
      return state.layouts.IsCompute(state.value.spec());
    };
    return std::ranges::all_of(pipe_.stages(), [&](const auto& stage) {
      return stage->device() == DeviceKind::kCuda &&
             std::ranges::all_of(stage->Parameters(), used_as_stored);
    });
  }

 private:
  static DTensor OneNumber(nn::Module& stage) {
    return Full(stage.world(), WholeSpec(stage.mesh(), {1, 1}, DType::kI64, stage.device()), 0);
  }
  static void Overwrite(const DTensor& tensor, int64_t value) {
    if (tensor.has_local()) tensor.local().device().Run(kernels::Fill{value, tensor.local()});
  }

  std::vector<Stage> MakeStages() {
    std::vector<Stage> stages;
    for (const std::shared_ptr<nn::Sequential>& module : pipe_.stages()) {
      const DTensor position = positions_.emplace_back(OneNumber(*module));
      const auto forward = [this, module, position](const Values& inputs) -> Values {
        DecoderArguments arguments = arguments_;
        if (arguments.first_position > 0) arguments.positions = position;
        return (*module)(inputs.tensor(), nn::Arguments(arguments));
      };
      stages.push_back({module->mesh(), forward, module->device()});
    }
    return stages;
  }

  DTensor Forward(const DTensor& tokens) {
    const Microbatch microbatch = {.inputs = tokens};
    const std::vector<Values> outputs = pipeline_.Forward({&microbatch, 1});
    return outputs.empty() || outputs[0].empty() ? DTensor() : outputs[0].tensor();
  }

  Pipe pipe_;
  KeyValueCache cache_;
  DecoderArguments arguments_;
  DTensor token_;
  std::vector<DTensor> positions_;  // One for each stage.
  Pipeline pipeline_;
};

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

  DecodingPipeline pipeline(world, model,
                            std::ssize(prompt) + std::max<int64_t>(options.tokens - 1, 0),
                            /*last_only=*/!options.on_prompt_logits);
  const bool has_head = head.mesh().Contains(world.rank());
  DTensor logits = pipeline.ReadPrompt(prompt);
  if (options.on_prompt_logits) {
    if (!has_head) logits = LogitsElsewhere(head, model.config(), std::ssize(prompt));
    options.on_prompt_logits(Squeeze(logits, 0));
    logits = Slice(logits, 1, -1);
  }
  const Spec at_head = WholeSpec(head.mesh(), {1, 1}, DType::kI64, head.device());
  const Spec everywhere = WholeSpec(mesh, {1, 1}, DType::kI64, head.device());
  std::mt19937_64 random(world.seed());
  DTensor id;
  const auto choose = [&] {
    id = has_head ? Choose(logits, at_head, options.sampling, random) : Full(world, at_head, 0);
    id = id.Redistribute(everywhere);
  };
  // Sampling needs the host, so only a greedy choice is part of the step.
  const bool greedy = options.sampling.greedy();
  std::function<void()> step = [&] {
    logits = pipeline.Step();
    if (greedy) choose();
  };
  if (pipeline.SuitsGraph()) {
    step = internal::Replaying(world.device(DeviceKind::kCuda), std::move(step));
  }

  std::vector<int64_t> ids;
  while (std::ssize(ids) < options.tokens) {
    if (!ids.empty()) {
      pipeline.SetToken(ids.back(), std::ssize(prompt) + std::ssize(ids) - 1);
      step();
    }
    if (ids.empty() || !greedy) choose();
    ids.push_back(id.ItemOr<int64_t>(0));
    if (ids.back() < 0) {
      FailRun("the model's logits are not finite, so no token can be chosen from them");
    }
    if (options.on_token) options.on_token(ids.back());
    if (std::ranges::count(options.end_tokens, ids.back()) != 0) break;
  }
  return ids;
}

}  // namespace weft
