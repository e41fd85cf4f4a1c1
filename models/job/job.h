#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/dtensor/optim/rate_schedule.h"
#include "weft/dtensor/parallel/shard_level.h"
#include "weft/mesh/placement.h"
#include "weft/models/job/axis_role.h"
#include "weft/pipeline/schedule/generators.h"

namespace weft {

struct TrainerOptions {
  int64_t batch = 0;     // Rows in a step, over all ranks.
  int64_t sequence = 0;  // Tokens in a row.
  // What the model computes in. Training in bf16 keeps weights, gradients and optimizer state in
  // f32.
  DType dtype = DType::kF32;
  RateSchedule rate;
  double weight_decay = 0;
  double clip = 1;  // The largest gradient norm; 0 turns clipping off.
  bool sequence_parallel = false;
  bool recompute = false;
  ScheduleKind schedule = ScheduleKind::kOneForwardOneBackward;
  // 0 means the schedule's default; without a pipeline there is one stage.
  int stages_per_rank = 0;
  // 0 means the size of pp. There are never more than rows.
  int microbatches = 0;
  // What gradients and activations travel as when they are summed over ranks. It is f32, or bf16
  // for a model that computes in bf16.
  DType reduce_dtype = DType::kF32;
  // These two say what the fsdp axis shards, as in FullyShardOptions.
  ShardLevel shard = ShardLevel::kParameters;
  bool keep_gathered = false;
  // Keeps the results of products and attention, and recomputes the rest. `recompute` wins over it.
  bool selective_recompute = false;
  // The loss gains this many times the routers' balance loss, averaged over the layers of experts.
  double balance_loss = 0;
};

// How a model is trained or served, apart from the model itself and its data. A new field also
// needs a row in JobFields below.
struct Job {
  // The size of the axis with this role, which is 1 if the mesh has none.
  int SizeOf(AxisRole role) const;
  bool pipelined() const { return SizeOf(AxisRole::kPipeline) > 1; }
  // The axes with several ranks that split the rows of a batch, and how many ranks that makes. A
  // job that serves splits no positions, so there cp is among them.
  std::vector<MeshAxis> RowAxes() const;
  int RowRanks() const;
  // The axes with several ranks that the stored parameters are sharded over. If the mesh has fsdp,
  // of any size, they are fsdp, ep and cp.
  std::vector<std::string> ShardAxes() const;
  // These two apply the options' defaults and limits.
  int64_t Microbatches() const;
  ScheduleKind Schedule() const;
  // The rows of each microbatch of a batch of `rows`, the longer ones first. In exact mode a
  // microbatch has a power of two of rows, and at most one for each of the RowRanks.
  std::vector<int64_t> MicrobatchRows(int64_t rows) const;
  // The mesh of each pipeline stage, and the layout of a training batch, [rows, positions, ...], on
  // such a mesh.
  std::vector<DeviceMesh> StageMeshes() const;
  static Placements RowPlacements(const DeviceMesh& stage_mesh);

  // Throws if an axis has no role, or if no model could be placed with these options.
  void Check() const;

  DeviceMesh mesh = MeshOfRoles({});
  TrainerOptions options;
  // A job that serves keeps its weights in options.dtype, and no other option affects its
  // placement.
  bool inference = false;
  int64_t new_tokens = 20;
  // These four are for whoever builds the model, reads the data and launches the ranks.
  double dropout = 0;
  bool shuffle = false;
  uint64_t seed = 0;
  bool pack = false;
  // Whether the ranks are launched with LaunchOptions::exact. TrainingLoop sets it from its world.
  bool exact = false;
};

namespace internal {

// One field of a Job. Flags, a checkpoint's record of its run and the planner's output all follow
// from these.
struct JobField {
  // The commands that have the field as a flag. A checkpoint records those of kTrain.
  enum Command : uint8_t {
    kTrain = 1,
    kPlanTraining = 2,
    kGenerate = 4,
    kPlanInference = 8,
    kEval = 16
  };
  // When a resumed run takes the checkpoint's value, if the flag is not given.
  enum class Resume : uint8_t { kAlways, kWithSamePipeline, kNever };

  std::string_view name;  // The flag, without its dashes.
  std::variant<bool*, int*, int64_t*, uint64_t*, double*, DType*, ScheduleKind*, ShardLevel*,
               DeviceMesh*>
      value;
  int commands;
  std::string_view help;
  Resume resume = Resume::kAlways;
  // A plan does not print the field if its value is this, 0 or false.
  std::string_view unprinted;
};

// The fields point into `job`.
inline std::vector<JobField> JobFields(Job& job) {
  using enum JobField::Command;
  using enum JobField::Resume;
  constexpr int kTraining = kTrain | kPlanTraining, kInference = kGenerate | kPlanInference;
  TrainerOptions& options = job.options;
  return {
      {"mesh", &job.mesh, kTraining | kInference | kEval, "Sizes of the axes, such as pp=2,tp=4",
       kNever},
      {"dtype", &options.dtype, kTraining | kInference | kEval, "What the model computes in"},
      {"batch", &options.batch, kTraining | kInference | kEval, "Rows in a step, over all ranks"},
      {"seq", &options.sequence, kTraining | kPlanInference | kEval, "Tokens in a row or a prompt"},
      {"microbatches", &options.microbatches, kTraining | kEval,
       "Parts of a batch; by default the size of pp"},
      {"schedule", &options.schedule, kTraining, "gpipe, 1f1b, interleaved, interleaved-zb or zbv",
       kWithSamePipeline},
      {"stages-per-rank", &options.stages_per_rank, kTraining, "For the interleaved schedules",
       kWithSamePipeline},
      {"recompute", &options.recompute, kTraining,
       "Run each block again in backward, to save memory"},
      {"selective-recompute", &options.selective_recompute, kTraining,
       "Keep the results of products and attention, and recompute the rest"},
      {"shard", &options.shard, kTraining,
       "What fsdp shards: optimizer, gradients or parameters (ZeRO-1, 2 or 3)", kAlways,
       "parameters"},
      {"keep-gathered", &options.keep_gathered, kTraining,
       "Gather sharded parameters once a step, not twice a microbatch"},
      {"sequence-parallel", &options.sequence_parallel, kTraining,
       "Split positions over tp between the products"},
      {"reduce-dtype", &options.reduce_dtype, kTraining,
       "What sums over ranks travel as: f32, or bf16 with --dtype bf16", kAlways, "f32"},
      {"balance-loss", &options.balance_loss, kTraining,
       "The weight of the routers' balance loss, for a model with experts"},
      {"dropout", &job.dropout, kTraining, "Replaces the config's dropout rates"},
      {"lr", &options.rate.peak, kTrain, "AdamW's learning rate"},
      {"warmup", &options.rate.warmup_steps, kTrain,
       "Raise the rate linearly over this many steps"},
      {"cosine", &options.rate.cosine_until, kTrain, "Lower it along a cosine until this step"},
      {"min-lr", &options.rate.floor, kTrain, "Where the cosine ends"},
      {"weight-decay", &options.weight_decay, kTrain, "Decoupled, on every parameter"},
      {"clip", &options.clip, kTrain, "The largest gradient norm; 0 turns clipping off"},
      {"shuffle", &job.shuffle, kTrain, "Take each pass's rows in a seeded order"},
      {"pack", &job.pack, kTraining | kEval, "Fill each row with whole documents of a .jsonl file"},
      {"seed", &job.seed, kTrain | kGenerate, "Seed of all random numbers"},
      {"exact", &job.exact, kTraining | kInference | kEval,
       "Compute the same bits on every mesh, at several times the cost"},
      {"inference", &job.inference, kPlanInference, "Plan weft generate instead of weft train"},
      {"tokens", &job.new_tokens, kInference, "The most new tokens"},
  };
}

// The field's value as text, which for a double has enough digits to give back its bits.
std::string FormatField(const JobField& field);
// Sets the field from such a text. Throws if it cannot be read.
void ParseField(const JobField& field, const std::string& text);

// Returns a sentence for each flag that was `given` and changes nothing.
std::vector<std::string> NoteIdleFlags(const Job& job, bool has_experts,
                                       const std::function<bool(const std::string&)>& given);

}  // namespace internal
}  // namespace weft
