#include "weft/models/training/trainer.h"

#include <algorithm>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/ops/neural.h"

namespace weft {
namespace {

constexpr int64_t kMaxBatchTokens = int64_t{1} << 40;

DTensor MeanTokenLoss(const Values& logits, const Values& targets) {
  return CrossEntropy(logits.tensor(), targets.tensor(), {.dim = -1, .widen = true});
}

// The inputs of a row whose end is ignored. No target that counts depends on them.
void ReplacePadding(std::span<int64_t> inputs, int64_t last_target) {
  const int64_t ignored = CrossEntropyOptions().ignore_index;
  const auto first = std::ranges::find(inputs, ignored);
  if (first == inputs.end()) return;
  if (last_target != ignored || std::count(first, inputs.end(), ignored) != inputs.end() - first) {
    Fail("a row has {} at position {} and tokens after it, which cannot be predicted from that",
         ignored, first - inputs.begin());
  }
  std::fill(first, inputs.end(), 0);
}

// Reads each row from its token number `shift`: 0 for the inputs, and 1 for the targets.
BatchReader TokenReader(const RowSource& source, const TrainerOptions& options, int shift) {
  const int64_t length = options.sequence, batch = options.batch;
  const auto read = [&source, length, batch, shift](int64_t number) {
    if (source == nullptr) return std::vector<int64_t>();
    const std::span<const int64_t> row = source(number % batch);
    if (std::ssize(row) != length + 1) {
      Fail("a row of the batch must have {} tokens, not {}", length + 1, row.size());
    }
    std::vector<int64_t> tokens(row.begin() + shift, row.begin() + shift + length);
    if (shift == 0) ReplacePadding(tokens, row.back());
    return tokens;
  };
  return [read, length](const BatchRows& rows) { return rows.Read<int64_t>({length}, read); };
}

const ModelConfig& Checked(const Job& job, const ModelConfig& config) {
  Trainer::Check(job.mesh, config, job.options);
  return config;
}

}  // namespace

void Trainer::Check(const DeviceMesh& mesh, const ModelConfig& config,
                    const TrainerOptions& options) {
  CheckPlacement({mesh, options}, config);
  if (options.sequence < 1 || options.sequence > config.context) {
    Fail("the sequence length must be from 1 to the model's context of {}, not {}", config.context,
         options.sequence);
  }
  if (options.batch < 1 || options.batch > kMaxBatchTokens / options.sequence) {
    Fail("the batch must have from 1 to {} rows, not {}", kMaxBatchTokens / options.sequence,
         options.batch);
  }
  TrainingLoop::Check({mesh, options});
}

Trainer::Trainer(World& world, const Job& job, const ModelConfig& config)
    : options_(job.options),
      model_(Checked(job, config)),
      loop_(world, job, model_,
            {.parallel = model_.Recipe(), .loss = MeanTokenLoss, .strict = true}) {}

StepResult Trainer::Step(const RowSource& rows) {
  return loop_.Step({TokenReader(rows, options_, 0), TokenReader(rows, options_, 1)});
}

double Trainer::Loss(const RowSource& rows) {
  return loop_.Loss({TokenReader(rows, options_, 0), TokenReader(rows, options_, 1)});
}

}  // namespace weft
