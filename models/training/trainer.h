#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "weft/dtensor/named_tensor.h"
#include "weft/models/job/training_loop.h"
#include "weft/models/language_model.h"

namespace weft {

// Gives the sequence + 1 tokens of one row of a batch. They need only last until the next call.
// A shorter row is filled up with -100, which the loss ignores.
using RowSource = std::function<std::span<const int64_t>(int64_t row)>;

// A TrainingLoop for a language model, with AdamW and the mean loss over the targets that are not
// ignored. Everything is collective over the mesh, and works in a dry run.
class Trainer {
 public:
  // Throws if the options suit neither the model nor the mesh. It needs no ranks.
  static void Check(const DeviceMesh& mesh, const ModelConfig& config,
                    const TrainerOptions& options);

  // Builds and places the model and its optimizer. The weights are left unfilled: call
  // model().Initialize() or model().LoadWeights(), or load State().
  Trainer(World& world, const DeviceMesh& mesh, const ModelConfig& config,
          const TrainerOptions& options)
      : Trainer(world, Job{mesh, options}, config) {}
  Trainer(World& world, const Job& job, const ModelConfig& config);

  LanguageModel& model() { return model_; }
  // How many it has taken.
  int64_t steps() const { return loop_.steps(); }

  // One step. A rank asks only for its own rows; without `rows`, every token is 0. The results are
  // the same on all ranks, and 0 in a dry run.
  StepResult Step(const RowSource& rows = nullptr);
  // The loss of a batch with dropout off and no balance loss, as for validation. It changes
  // nothing.
  double Loss(const RowSource& rows = nullptr);

  // The weights and the optimizer's state, for SaveCheckpoint and LoadCheckpoint. Weights that are
  // not filled yet are initialised.
  NamedTensors State() { return loop_.State(); }

 private:
  TrainerOptions options_;
  LanguageModel model_;
  TrainingLoop loop_;
};

}  // namespace weft
