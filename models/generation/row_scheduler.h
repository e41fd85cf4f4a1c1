#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "weft/models/decoder/cache_places.h"

namespace weft::internal {

using Prompts = std::vector<std::span<const int64_t>>;

// How the rows of a cache are shared out. Each shard has `each` neighbouring rows, which one
// coordinate of the data-parallel axes holds. A group has some neighbouring rows of every shard,
// and takes its decoding steps together.
struct RowLayout {
  // It has room for at least `rows`, in a group for each of `pipeline_ranks` if they are enough.
  RowLayout(int64_t rows, int64_t shards, int64_t pipeline_ranks);

  int64_t rows() const { return shards * each; }
  // Where a group begins in each shard.
  int64_t FirstOf(int64_t group) const { return group * each / groups; }

  int64_t shards, each, groups;
};

// One call of the model. It has the same number of rows from every shard.
struct ModelPass {
  struct Answer {
    int64_t place;  // Among the pass's rows.
    int64_t row, prompt;
  };

  CachePlaces places;
  // The tokens of each row. They last until the scheduler is told of another token.
  std::vector<std::span<const int64_t>> tokens;
  // This is set for a decoding step, whose shape is always the same, and unset for a chunk of
  // prompts.
  std::optional<int64_t> group;
  // The rows that get their next token from it.
  std::vector<Answer> answers;
};

// Decides which prompt has which row, and what the model reads next. It never sees a tensor, and
// decides the same on every rank. Prompts go first, so that the decoding steps are full.
class RowScheduler {
 public:
  RowScheduler(const Prompts& prompts, const RowLayout& layout, int64_t chunk,
               KeyValueCache& cache);

  // Gives free rows to the next prompts, and returns how many prompts have had a row so far.
  int64_t Admit();
  // There is none while every group with a prompt waits for an answer.
  std::optional<ModelPass> Next();
  // One of these two must follow for each answer of a pass.
  void Continue(int64_t row, int64_t token);
  void Free(int64_t row);

  bool done() const { return finished_ == std::ssize(prompts_); }

 private:
  enum class State : uint8_t { kFree, kReading, kWaiting, kReady };
  struct Row {
    State state = State::kFree;
    int64_t prompt = 0, token = 0;
    std::span<const int64_t> unread;
  };

  // How many tokens a row reads in its next pass. A prompt is cut into equal chunks.
  int64_t ChunkOf(int64_t shard, int64_t number) const;
  std::optional<ModelPass> ReadPrompts();
  std::optional<ModelPass> Step(int64_t group);
  // Makes the pass over `count` rows of each shard, from its own `first` on.
  ModelPass Take(const std::vector<int64_t>& first, int64_t count, std::optional<int64_t> group);

  const Prompts& prompts_;
  RowLayout layout_;
  int64_t chunk_;
  KeyValueCache& cache_;
  std::vector<Row> rows_;
  std::vector<int64_t> admission_order_;
  int64_t admitted_ = 0, finished_ = 0, next_group_ = 0;
};

}  // namespace weft::internal
