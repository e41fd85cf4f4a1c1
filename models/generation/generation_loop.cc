#include "weft/models/generation/generation_loop.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/models/generation/decoding_pipeline.h"
#include "weft/models/generation/token_chooser.h"

namespace weft::internal {
namespace {

RowLayout LayOutRows(const Pipe& pipe, const Prompts& prompts, const BatchOptions& batch) {
  const int64_t most = batch.cache != nullptr ? batch.cache->rows() : std::ssize(prompts);
  const int64_t shards = most == 1 ? 1 : DecodingPipeline::RowShards(pipe);
  if (batch.cache != nullptr && most % shards != 0) {
    Fail("the key/value cache has {} rows, which the {} ranks that split the prompts do not divide",
         most, shards);
  }
  return {batch.cache != nullptr ? most : std::min(batch.rows, most), shards,
          DecodingPipeline::PipelineRanks(pipe)};
}

int64_t CapacityFor(const Prompts& prompts, int64_t new_tokens, const KeyValueCache* given) {
  const auto longest = std::ranges::max_element(prompts, {}, std::ranges::size);
  const int64_t needed = PositionsNeeded(std::ssize(*longest), new_tokens);
  if (given != nullptr && given->capacity() < needed) {
    Fail("prompts[{}] and its new tokens need {} positions, but the key/value cache has {}",
         longest - prompts.begin(), needed, given->capacity());
  }
  return needed;
}

class GenerationLoop {
 public:
  GenerationLoop(LanguageModel& model, World& world, const DeviceMesh& mesh, const Prompts& prompts,
                 const GenerateOptions& options, const BatchOptions& batch)
      : config_(model.config()),
        head_(*model.children().back()),
        prompts_(prompts),
        options_(options),
        batch_(batch),
        pipe_(world, model),
        layout_(LayOutRows(pipe_, prompts, batch)),
        own_cache_(CapacityFor(prompts, options.tokens, batch.cache), layout_.rows()),
        scheduler_(prompts, layout_, options.chunk,
                   batch.cache != nullptr ? *batch.cache : own_cache_),
        chooser_(head_, mesh, layout_.shards > 1, options),
        pipeline_(world, pipe_,
                  {.split_rows = layout_.shards > 1,
                   .whole_prompts = options.on_prompt_logits != nullptr,
                   .finish = [this](const DTensor& logits) { return chooser_.Prepare(logits); }}),
        completions_(prompts.size()) {}

  std::vector<Completion> Run() && {
    while (!scheduler_.done()) {
      since_admission_.resize(scheduler_.Admit());
      if (auto result = pipeline_.Advance(scheduler_.Next())) Receive(*result);
    }
    return std::move(completions_);
  }

 private:
  void Receive(DecodingPipeline::Result& result) {
    const ModelPass& pass = result.pass;
    if (options_.on_prompt_logits && !pass.group) result.output = ShowLogits(pass, result.output);
    if (pass.answers.empty()) return;
    const std::vector<int64_t> ids = chooser_.Choose(pass, result.output, prompts_, completions_);
    const double seconds = result.since_entering.seconds();
    for (const auto& [place, row, prompt] : pass.answers) {
      if (options_.tokens > 0) Record({prompt, row, ids[place]}, seconds);
      const Completion& completion = completions_[prompt];
      if (!completion.ended && std::ssize(completion.ids) < options_.tokens) {
        scheduler_.Continue(row, ids[place]);
        continue;
      }
      scheduler_.Free(row);
      chooser_.Forget(prompt);
      if (batch_.on_finish) batch_.on_finish(prompt, completion);
    }
  }

  void Record(const NewToken& token, double pass_seconds) {
    if (token.id < 0) {
      FailRun("the model's logits{} are not finite, so no token can be chosen from them",
              prompts_.size() > 1 ? fmt::format(" for the prompt at index {}", token.prompt) : "");
    }
    Completion& completion = completions_[token.prompt];
    if (completion.ids.empty()) {
      completion.prompt_seconds = since_admission_[token.prompt].seconds();
    } else {
      completion.step_seconds +=
          (pass_seconds - completion.step_seconds) / static_cast<double>(completion.ids.size());
    }
    completion.ids.push_back(token.id);
    completion.ended = std::ranges::count(options_.end_tokens, token.id) != 0;
    if (batch_.on_token) batch_.on_token(token);
  }

  // Collects the chunks of a lone prompt's logits. After the last one, it shows them to the caller
  // and returns what the chooser needs.
  DTensor ShowLogits(const ModelPass& pass, const DTensor& chunk) {
    if (chunk.defined()) prompt_logits_.push_back(chunk);
    if (pass.answers.empty()) return {};
    if (!chunk.defined()) {
      // The ranks outside the head's mesh see the logits' spec, and no values.
      const Spec hidden = RowsSpec(head_, {1, std::ssize(prompts_[0]), config_.width},
                                   head_.Parameters().front()->dtype(), /*split_rows=*/false);
      options_.on_prompt_logits(Squeeze(head_(Full(head_.world(), hidden, 0)), 0));
      return {};
    }
    const DTensor all = Cat(std::exchange(prompt_logits_, {}), 1);
    options_.on_prompt_logits(Squeeze(all, 0));
    return chooser_.Prepare(Slice(chunk, 1, -1));
  }

  const ModelConfig& config_;
  nn::Module& head_;
  const Prompts& prompts_;
  const GenerateOptions& options_;
  const BatchOptions& batch_;
  Pipe pipe_;
  RowLayout layout_;
  KeyValueCache own_cache_;  // It takes no memory if the caller's is used instead.
  RowScheduler scheduler_;
  TokenChooser chooser_;
  DecodingPipeline pipeline_;
  std::vector<Completion> completions_;
  std::vector<Stopwatch> since_admission_;
  std::vector<DTensor> prompt_logits_;
};

}  // namespace

std::vector<Completion> RunGeneration(LanguageModel& model, const DeviceMesh& mesh,
                                      const Prompts& prompts, const GenerateOptions& options,
                                      const BatchOptions& batch) {
  World& world = model.children().front()->world();
  const StrictScope strict(world);
  const NoGradScope no_grad(world);
  // Modules count their calls in the random state, which a training loop around this one relies on.
  RandomState& draws = Context::Of(world).random;
  const ScopedValue keep_draws(draws, draws);
  const absl::Cleanup keep_mode = [&model, training = model.training()] { model.Train(training); };
  model.Eval();
  return GenerationLoop(model, world, mesh, prompts, options, batch).Run();
}

}  // namespace weft::internal
