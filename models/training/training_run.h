#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/checkpoint/checkpoint.h"
#include "weft/models/training/run_record.h"
#include "weft/models/training/trainer.h"
#include "weft/models/training/training_files.h"
#include "weft/models/training/training_text.h"

namespace weft::internal {

// What a user asks of `weft train`. Empty texts were not given.
struct RunRequest {
  Job job;
  std::string model, tokenizer, data;
  bool from_scratch = false;
  // Whether the user gave the flag of this name. If not, a resumed run keeps its checkpoint's.
  std::function<bool(const std::string& name)> given;
  int64_t steps = 0;  // The step to stop at.
  std::string save, resume;
  int64_t save_every = 0;
};

struct StepReport {
  int64_t step;
  StepResult result;
  double rate;
  double seconds;  // Without saving.
  bool saved;
  std::string folder;  // Where it was saved: the request's, unless a note has named another.
};

struct RunEvents {
  // These two are called on rank 0.
  std::function<void(const std::string&)> on_note;
  std::function<void(const StepReport&)> on_step;
  // Called on every rank after each step. If one says yes, all save and stop at that step.
  std::function<bool()> stop_requested;
};

// One run of the training loop, from a model's files or a checkpoint, over a text file.
class TrainingRun {
 public:
  // Reads and checks all that needs no ranks.
  explicit TrainingRun(RunRequest request);

  // The request's, with what a resumed run takes from its checkpoint.
  const Job& job() const { return request_.job; }
  const ModelConfig& config() const { return config_; }
  // What the user should know, such as a flag that differs from the checkpoint's.
  const std::vector<std::string>& notes() const { return notes_; }
  // What the processes of one run must agree on beside their flags, keyed by words for a message.
  std::map<std::string, std::string> Identity() const;
  // None if the run resumes, or starts from random weights.
  const std::optional<std::string>& weights_folder() const { return files_.weights_folder; }

  // Trains on this rank of a world that has job().seed, and returns the step that it reached.
  // A loss or gradient that is not finite is an error, and is never saved.
  int64_t Run(World& world, const RunEvents& events) const;

 private:
  class Loop;

  void Resume();
  void CheckRate();
  void FindFiles();
  void ReadText();

  RunRequest request_;
  TrainingFiles files_;
  ModelConfig config_;
  TrainingText text_;
  RunPosition start_;
  // The checkpoint that is resumed, as it was before the ranks started.
  CheckpointExtras resumed_;
  Job resumed_job_;
  std::string resumed_checksum_;
  std::vector<std::string> notes_;
};

}  // namespace weft::internal
