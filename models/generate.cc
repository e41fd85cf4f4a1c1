#include "weft/models/generate.h"

#include "weft/base/error.h"
#include "weft/models/generation/generation_loop.h"

namespace weft {
namespace {

void CheckOptions(const GenerateOptions& options) {
  options.sampling.Check();
  if (options.tokens < 0) Fail("the number of new tokens cannot be negative: {}", options.tokens);
  if (options.chunk < 1)
    Fail("a chunk of a prompt must have 1 token or more, not {}", options.chunk);
}

}  // namespace

void CheckGeneration(const ModelConfig& config, const std::vector<int64_t>& prompt,
                     const GenerateOptions& options) {
  CheckOptions(options);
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
  BatchOptions batch;
  if (options.on_token) batch.on_token = [&](const NewToken& token) { options.on_token(token.id); };
  return internal::RunGeneration(model, mesh, {prompt}, options, batch)[0].ids;
}

std::vector<Completion> GenerateBatch(LanguageModel& model, const DeviceMesh& mesh,
                                      const std::vector<std::vector<int64_t>>& prompts,
                                      const GenerateOptions& options, const BatchOptions& batch) {
  CheckOptions(options);
  if (options.on_token || options.on_prompt_logits) {
    Fail("GenerateOptions::on_token and on_prompt_logits are for one prompt; see BatchOptions");
  }
  if (batch.rows < 1) Fail("a batch must have 1 row or more, not {}", batch.rows);
  for (size_t i = 0; i < prompts.size(); ++i) {
    try {
      CheckGeneration(model.config(), prompts[i], options);
    } catch (const Error& error) {
      Fail("prompts[{}]: {}", i, error.what());
    }
  }
  if (prompts.empty()) return {};
  const internal::Prompts views(prompts.begin(), prompts.end());
  return internal::RunGeneration(model, mesh, views, options, batch);
}

}  // namespace weft
