#pragma once

#include <vector>

#include "weft/models/generate.h"
#include "weft/models/generation/row_scheduler.h"

namespace weft::internal {

// The work of Generate and GenerateBatch, on at least one prompt. All have been checked.
std::vector<Completion> RunGeneration(LanguageModel& model, const DeviceMesh& mesh,
                                      const Prompts& prompts, const GenerateOptions& options,
                                      const BatchOptions& batch);

// The capacity that a cache needs for a prompt. The last new token is never fed back.
inline int64_t PositionsNeeded(int64_t prompt_tokens, int64_t new_tokens) {
  return prompt_tokens + (new_tokens > 0 ? new_tokens - 1 : 0);
}

}  // namespace weft::internal
