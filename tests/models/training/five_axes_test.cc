// Jobs drawn over every axis and flag, against one rank.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdlib>
#include <random>

#include "weft/comm/launch.h"
#include "weft/dtensor/checkpoint/checkpoint.h"
#include "weft/dtensor/checkpoint/comparison.h"
#include "weft/models/training/trainer.h"
#include "weft/tests/comm/nccl_checker/nccl_checker.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using Steps = std::vector<StepResult>;
using Launcher = std::function<void(const LaunchOptions&, const std::function<void(World&)>&)>;

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  int UpTo(int most) { return 1 + static_cast<int>(random_() % most); }
  bool OneIn(int n) { return UpTo(n) == 1; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[UpTo(static_cast<int>(choices.size())) - 1];
  }

  // All six axes in any order, on at most 36 ranks.
  DeviceMesh Mesh() {
    std::vector<MeshAxis> axes;
    for (const char* name : {"pp", "dp", "fsdp", "ep", "cp", "tp"}) {
      axes.insert(axes.begin() + UpTo(static_cast<int>(axes.size()) + 1) - 1, MeshAxis{name, 1});
    }
    for (int ranks = 1, draws = UpTo(4) + 2; draws > 0; --draws) {
      MeshAxis& axis = axes[UpTo(6) - 1];
      const int size = axis.name == "pp" ? 2 : Pick({2, 2, 3, 5});
      if (axis.size == 1 && ranks * size <= 36) ranks *= axis.size = size;
    }
    return DeviceMesh(axes);
  }

  // Changes the mesh, and the options that must not change the results.
  Job Placed(Job job) {
    using enum ScheduleKind;
    job.mesh = Mesh();
    TrainerOptions& options = job.options;
    options.schedule =
        Pick({kGPipe, kOneForwardOneBackward, kInterleaved, kInterleavedZeroBubble, kZeroBubbleV});
    options.microbatches = UpTo(4);
    options.sequence_parallel = OneIn(2);
    options.recompute = OneIn(4);
    options.selective_recompute = OneIn(2);
    options.shard = Pick({ShardLevel::kOptimizer, ShardLevel::kGradients, ShardLevel::kParameters});
    options.keep_gathered = OneIn(4);
    return job;
  }

 private:
  std::mt19937 random_;
};

std::string Flags(Job job) {
  std::string flags;
  for (const auto& field : internal::JobFields(job)) {
    flags += fmt::format(" --{} {}", field.name, FormatField(field));
  }
  return flags;
}

// Adds two steps to `steps`. It starts from `checkpoint` if there are earlier ones, and saves
// there.
void TrainOn(const Launcher& launch, const Job& job, const std::string& model,
             const std::string& checkpoint, Steps& steps) {
  ModelConfig config = ModelConfig::Load("tests/data/" + model);
  config.SetDropout(job.dropout);
  const bool resumes = !steps.empty();
  launch({.ranks = job.mesh.size(), .threads = 1, .strict = true, .exact = job.exact},
         [&](World& world) {
           Trainer trainer(world, job, config);
           if (resumes) {
             LoadCheckpoint(world, checkpoint, trainer.State());
           } else {
             trainer.model().LoadWeights("tests/data/" + model);
           }
           std::vector<int64_t> tokens(job.options.sequence + 1);
           for (int i = 0; i < 2; ++i) {
             const StepResult result = trainer.Step([&](int64_t row) {
               std::mt19937 random(100 * trainer.steps() + row);
               for (int64_t& token : tokens) token = static_cast<int64_t>(random() % 331);
               if (row == 1) tokens.back() = -100;
               return std::span<const int64_t>(tokens);
             });
             if (world.rank() == job.mesh.size() - 1) steps.push_back(result);
           }
           SaveCheckpoint(world, checkpoint, trainer.State());
         });
}

// Trains as `first` says, and goes on from a checkpoint as `second` says.
void CheckAgainstOneRank(const Launcher& launch, const std::string& model, const Job& first,
                         const Job& second) {
  INFO(model << Flags(first) << "\nand then" << Flags(second));
  const TrainerOptions& options = first.options;
  const Job alone = {.options = {.batch = options.batch,
                                 .sequence = options.sequence,
                                 .dtype = options.dtype,
                                 .rate = options.rate,
                                 .balance_loss = options.balance_loss},
                     .dropout = first.dropout,
                     .exact = first.exact};
  const std::string plain = ScratchFolder(), placed = ScratchFolder();
  Steps expected, actual;
  for (int i = 0; i < 2; ++i) TrainOn(Launch, alone, model, plain, expected);
  for (const Job& job : {first, second})
    REQUIRE_NOTHROW(TrainOn(launch, job, model, placed, actual));
  if (first.exact) {
    for (size_t step = 0; step < expected.size(); ++step) {
      CAPTURE(step);
      CHECK(actual.at(step).loss - expected[step].loss == 0);
      CHECK(actual[step].grad_norm - expected[step].grad_norm == 0);
    }
    CHECK(DigestOf(internal::CheckpointReader(placed)) ==
          DigestOf(internal::CheckpointReader(plain)));
    return;
  }
  const double tolerance = options.dtype == DType::kF64 ? 1e-9 : 1e-4;
  for (size_t step = 0; step < expected.size(); ++step) {
    CAPTURE(step);
    CHECK(std::abs(actual.at(step).loss / expected[step].loss - 1) < tolerance);
    CHECK(std::abs(actual[step].grad_norm / expected[step].grad_norm - 1) < tolerance);
    CHECK(actual[step].expert_imbalance == expected[step].expert_imbalance);
  }
}

void CheckDrawnJobs(bool exact) {
  // A longer search sets this.
  const char* more = std::getenv("WEFT_TEST_JOBS");
  const int jobs = more != nullptr ? std::stoi(more) : 30;
  for (int seed = 0; seed < jobs; ++seed) {
    CAPTURE(seed);
    Dice dice(exact ? -1 - seed : seed);
    const char* model = dice.Pick({"tiny_gpt2", "tiny_llama", "tiny_mistral", "tiny_qwen2",
                                   "tiny_qwen3", "tiny_gemma3", "tiny_mixtral", "tiny_mixtral",
                                   "tiny_qwen3_moe", "tiny_qwen3_moe"});
    Job job = {.exact = exact};
    job.options.batch = dice.UpTo(7);
    job.options.sequence = dice.UpTo(19);
    job.options.dtype = dice.Pick({DType::kF32, exact ? DType::kBF16 : DType::kF64});
    // AdamW turns the rounding of a gradient near 0 into a step of the whole rate, either way.
    job.options.rate.peak = exact || job.options.dtype == DType::kF64 ? 1e-3 : 1e-6;
    job.options.balance_loss = dice.Pick({0.0, 0.3});
    job.dropout = dice.Pick({0.0, 0.2});
    const Job first = dice.Placed(job), second = dice.Placed(job);
    CheckAgainstOneRank(Launch, model, first, second);
  }
}

TEST_CASE("any family, mesh, schedule and flags train and resume as one rank does") {
  CheckDrawnJobs(/*exact=*/false);
}

TEST_CASE("in exact mode they give one rank's losses, norms and checkpoint, bit for bit") {
  CheckDrawnJobs(/*exact=*/true);
}

TEST_CASE("five axes keep to NCCL's rules") {
  Job job = {.mesh = DeviceMesh::Parse("pp=2,fsdp=2,ep=2,cp=2,tp=2"),
             .options = {.batch = 5,
                         .sequence = 11,
                         .rate = {.peak = 1e-3},
                         .sequence_parallel = true,
                         .schedule = ScheduleKind::kZeroBubbleV,
                         .selective_recompute = true,
                         .balance_loss = 0.3}};
  job.exact = GENERATE(false, true);
  Job other = job;
  other.mesh = DeviceMesh::Parse("cp=3,fsdp=1,ep=4");
  other.options.shard = ShardLevel::kOptimizer;
  CheckAgainstOneRank(LaunchOnNcclChecker, "tiny_qwen3_moe", job, other);
}

}  // namespace
}  // namespace weft::testing
