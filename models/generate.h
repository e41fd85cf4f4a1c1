#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "weft/models/language_model.h"
#include "weft/models/sampling.h"

namespace weft {

struct GenerateOptions {
  int64_t tokens = 20;  // The most new ones for a prompt.
  Sampling sampling;
  // A prompt's generation stops after any of these, which is then its last id.
  std::vector<int64_t> end_tokens;
  // These two are for Generate alone. If it is set, every rank calls the first with each new id as
  // soon as it is known.
  std::function<void(int64_t id)> on_token;
  // If it is set, every rank calls the second with the prompt's logits, [length, vocabulary], as
  // they lie on the head's mesh. Otherwise only the last position goes through the head.
  std::function<void(const DTensor& logits)> on_prompt_logits;
  // A prompt's random numbers depend on this and on the prompt's index, and on nothing else. The
  // default is the world's seed.
  std::optional<uint64_t> seed;
  // The most tokens of prompts that a rank reads at once, which bounds the memory of activations.
  int64_t chunk = 512;
};

// What became of one prompt of a batch.
struct Completion {
  std::vector<int64_t> ids;
  bool ended = false;  // Whether the last id is an end token.
  // By this rank's clock: the time from when the prompt got a row until its first id, and the mean
  // time of the steps that gave the other ids.
  double prompt_seconds = 0, step_seconds = 0;
};

struct NewToken {
  int64_t prompt;  // Its index.
  int64_t row;     // The cache's row that the prompt has.
  int64_t id;
};

struct BatchOptions {
  // How many prompts are continued at a time, over all ranks. It is rounded up to a multiple of the
  // ranks that split the prompts.
  int64_t rows = 16;
  // If this is set, the call uses it in place of a cache of its own, and has as many rows as it
  // has. The ranks that split the prompts must divide those, unless there is only one row. A prompt
  // starts its row again.
  KeyValueCache* cache = nullptr;
  // If they are set, every rank calls these. Prompts may finish in any order.
  std::function<void(const NewToken& token)> on_token;
  std::function<void(int64_t prompt, const Completion& completion)> on_finish;
};

// Throws if the prompt is empty, has an id outside the vocabulary, or leaves too little of the
// context for the new tokens; or if an option is out of range. Generation starts with this.
void CheckGeneration(const ModelConfig& config, const std::vector<int64_t>& prompt,
                     const GenerateOptions& options);

// Continues `prompt`, in eval mode and under a StrictScope, and returns the new ids on every rank.
// Collective over `mesh`, which holds all ranks of the model's layers; those may be bound to
// different stages.
std::vector<int64_t> Generate(LanguageModel& model, const DeviceMesh& mesh,
                              const std::vector<int64_t>& prompt, const GenerateOptions& options);

// The same for many prompts, of which each gets the ids that it would get alone, within rounding.
// Every rank passes all the prompts, and gets all the completions in their order. The axes dp and
// fsdp split the rows, a pipeline works on several groups of rows at once, and a prompt that
// finishes leaves its row to the next.
std::vector<Completion> GenerateBatch(LanguageModel& model, const DeviceMesh& mesh,
                                      const std::vector<std::vector<int64_t>>& prompts,
                                      const GenerateOptions& options,
                                      const BatchOptions& batch = {});

}  // namespace weft
