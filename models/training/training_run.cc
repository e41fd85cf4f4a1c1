#include "weft/models/training/training_run.h"

#include <absl/crc/crc32c.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/checkpoint_reader.h"
#include "weft/dtensor/checkpoint/reserved_folder.h"

namespace weft::internal {
namespace {

void CheckRequest(const RunRequest& request) {
  if (request.steps < 0) Fail("--steps must be 0 or more, not {}", request.steps);
  if (request.save_every < 0) Fail("--save-every must be 0 or more, not {}", request.save_every);
  if (request.save_every > 0 && request.save.empty()) Fail("--save-every needs --save DIR");
  if (request.resume.empty()) {
    if (request.model.empty()) Fail("--model is required, unless --resume is given");
    for (const char* name : {"batch", "seq"}) {
      if (!request.given(name)) Fail("--{} is required, unless --resume is given", name);
    }
  } else if (request.from_scratch) {
    Fail("--from-scratch and --resume contradict each other");
  } else if (request.model.empty() && !request.tokenizer.empty()) {
    Fail("--tokenizer needs --model; without both, the checkpoint's own are used");
  }
}

std::string ChecksumText(std::string_view bytes) {
  return fmt::format("crc32c {:08x}", static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

// Whether any rank says yes. Rank 0 hears all of them, and tells them.
bool AnyRank(World& world, bool yes) {
  constexpr std::string_view kTag = "weft.train.stop";
  HostChannel& host = world.host();
  if (world.rank() != 0) {
    host.Send(0, kTag, yes ? "y" : "n");
    return host.Receive(0, kTag) == "y";
  }
  for (int rank = 1; rank < world.size(); ++rank) yes |= host.Receive(rank, kTag) == "y";
  for (int rank = 1; rank < world.size(); ++rank) host.Send(rank, kTag, yes ? "y" : "n");
  return yes;
}

}  // namespace

// One rank's part of a run.
class TrainingRun::Loop {
 public:
  Loop(const TrainingRun& run, World& world, const RunEvents& events)
      : run_(run),
        events_(events),
        request_(run.request_),
        options_(run.job().options),
        world_(world),
        folder_(Reserve()),
        trainer_(world, run.job(), run.config_),
        rows_(run.text_.tokens, options_.sequence,
              run.job().shuffle ? std::optional(run.job().seed) : std::nullopt),
        position_(run.start_) {}

  int64_t Run() {
    Fill();
    if (folder_ && world_.rank() == 0) KeepOtherRun();
    if (folder_ && position_.step == request_.steps) Save();
    for (bool stop = false; !stop && position_.step < request_.steps;) {
      StepReport report = Step();
      stop = AnyRank(world_, events_.stop_requested());
      const bool due = request_.save_every > 0 && position_.step % request_.save_every == 0;
      report.saved = folder_ && (due || stop || position_.step == request_.steps);
      // A step that has been reported has been saved, if it was due; one whose save fails is
      // reported all the same.
      try {
        if (report.saved) report.folder = Save();
      } catch (const Error&) {
        report.saved = false;
        if (world_.rank() == 0) events_.on_step(report);
        throw;
      }
      if (world_.rank() == 0) events_.on_step(report);
    }
    return position_.step;
  }

 private:
  std::optional<ReservedFolder> Reserve() const {
    if (request_.save.empty()) return std::nullopt;
    return ReservedFolder(world_, request_.save, {.files = run_.files_.texts});
  }

  // A forgotten --resume must not cost the run that saved there before.
  void KeepOtherRun() const {
    const CheckpointFolder folder(request_.save);
    std::error_code no_resume;
    if (!folder.manifest() ||
        std::filesystem::equivalent(request_.save, request_.resume, no_resume)) {
      return;
    }
    events_.on_note(
        fmt::format("{} holds a checkpoint that this run does not resume; it is kept as {}",
                    request_.save, KeepCheckpoint(folder)));
  }

  void Fill() {
    if (!request_.resume.empty()) {
      const CheckpointExtras extras = LoadCheckpoint(world_, request_.resume, trainer_.State());
      if (extras.metadata != run_.resumed_.metadata || extras.files != run_.resumed_.files) {
        FailRun("a save replaced the checkpoint in {} while it was being read; try again",
                request_.resume);
      }
      last_good_ = fmt::format("step {} in {}", position_.step, request_.resume);
    } else if (run_.files_.weights_folder) {
      trainer_.model().LoadWeights(*run_.files_.weights_folder);
    } else {
      trainer_.model().Initialize();
    }
  }

  RowSource NextBatch() {
    const int64_t first = position_.tokens_read / options_.sequence;
    return [this, first](int64_t row) { return rows_.Row(first + row); };
  }

  StepReport Step() {
    const auto start = std::chrono::steady_clock::now();
    const StepResult result = trainer_.Step(NextBatch());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    ++position_.step;
    position_.tokens_read += options_.batch * options_.sequence;
    CheckFinite("loss", result.loss, position_.step);
    CheckFinite("gradient norm", result.grad_norm, position_.step);
    return {position_.step, result, options_.rate.At(position_.step), elapsed.count(), false};
  }

  // Returns the folder that it saved in.
  const std::string& Save() {
    // The last update may have ruined the weights, and they must not replace a good checkpoint.
    CheckFinite("loss", trainer_.Loss(NextBatch()), position_.step + 1);
    CheckpointExtras extras;
    if (world_.rank() == 0) extras.files = run_.files_.texts;
    RecordJob(run_.job(), extras.metadata);
    run_.files_.Record(extras.metadata);
    position_.Record(extras.metadata);
    const auto [folder, refusal] = folder_->Save(trainer_.State(), extras);
    if (!refusal.empty() && folder != last_folder_ && world_.rank() == 0) {
      events_.on_note(fmt::format("from step {} on, the run saves in {} instead ({})",
                                  position_.step, folder, refusal));
    }
    last_good_ = fmt::format("step {} in {}", position_.step, folder);
    return last_folder_ = folder;
  }

  void CheckFinite(std::string_view what, double value, int64_t step) const {
    if (std::isfinite(value)) return;
    FailRun("the {} of step {} is not finite ({}), so the run stops; {}", what, step,
            std::isnan(value) ? "nan" : "inf",
            last_good_.empty() ? "it saved no checkpoint"
                               : "the last good checkpoint is " + last_good_);
  }

  const TrainingRun& run_;
  const RunEvents& events_;
  const RunRequest& request_;
  const TrainerOptions& options_;
  World& world_;
  std::optional<ReservedFolder> folder_;  // Taken first, so that a second run ends at once.
  Trainer trainer_;
  TextRows rows_;
  RunPosition position_;
  std::string last_good_, last_folder_;
};

TrainingRun::TrainingRun(RunRequest request) : request_(std::move(request)) {
  CheckRequest(request_);
  if (!request_.resume.empty()) Resume();
  if (request_.given("min-lr") && job().options.rate.cosine_until == 0) {
    Fail("--min-lr needs --cosine STEP");
  }
  if (!request_.model.empty()) FindFiles();
  config_ = files_.Config();
  if (const double dropout = job().dropout; !(dropout >= 0 && dropout < 1)) {
    Fail("--dropout must be at least 0 and less than 1, not {}", dropout);
  }
  config_.SetDropout(job().dropout);
  Trainer::Check(request_.job.mesh, config_, job().options);
  CheckRate();
  for (std::string& note : NoteIdleFlags(job(), config_.experts.has_value(), request_.given)) {
    notes_.push_back(std::move(note));
  }
  if (files_.weights_folder) LanguageModel(config_).CheckWeights(*files_.weights_folder);
  ReadText();
}

void TrainingRun::Resume() {
  const std::string& folder = request_.resume;
  const CheckpointReader reader(folder);
  resumed_ = {reader.metadata(), reader.ReadSmallFiles()};
  start_ = RunPosition::Read(resumed_.metadata, folder);
  resumed_checksum_ = ChecksumText(reader.manifest()->Format());
  if (start_.step > request_.steps) {
    Fail("the checkpoint in {} is at step {}, which is past --steps {}, the step to stop at",
         folder, start_.step, request_.steps);
  }
  resumed_job_ = RecordedJob(resumed_.metadata, job());
  notes_ = InheritJob(request_.job, resumed_job_, request_.given);
  if (start_.step == request_.steps) {
    notes_.push_back(fmt::format("the checkpoint is at step {} already", start_.step));
  }
  files_ = TrainingFiles::FromCheckpoint(resumed_.files, resumed_.metadata, folder);
}

// From the cosine's last step on, the rate is --min-lr, whatever --lr says.
void TrainingRun::CheckRate() {
  const RateSchedule& rate = job().options.rate;
  if (rate.cosine_until == 0 || start_.step == request_.steps) return;
  const bool resuming = !request_.resume.empty();
  constexpr std::string_view kAdvice =
      "give a later --cosine STEP, or --cosine 0 for a constant rate";
  if (resuming && start_.step + 1 >= rate.cosine_until && rate.peak != rate.floor &&
      rate.peak != resumed_job_.options.rate.peak) {
    Fail(
        "--lr {} would have no effect: the cosine has ended by step {}, and leaves the rate at {}; "
        "{}",
        rate.peak, rate.cosine_until, rate.floor, kAdvice);
  }
  if (request_.steps > rate.cosine_until && (resuming || rate.floor == 0)) {
    notes_.push_back(
        fmt::format("the cosine has ended by step {}, so later steps have the rate {}; {}",
                    rate.cosine_until, rate.floor, kAdvice));
  }
}

// These are no errors, so that one command line serves several meshes and models.
void TrainingRun::FindFiles() {
  const bool resuming = !request_.resume.empty();
  const TrainingFiles resumed =
      std::exchange(files_, TrainingFiles::Find({.model = request_.model,
                                                 .tokenizer = request_.tokenizer,
                                                 .weights = !resuming && !request_.from_scratch,
                                                 .companions = !request_.save.empty()}));
  if (resuming) {
    files_.Inherit(resumed);
  } else if (!files_.weights_folder && !request_.from_scratch) {
    notes_.push_back(fmt::format("{} has no weights: starting from random ones", request_.model));
  }
  notes_.insert(notes_.end(), files_.notes.begin(), files_.notes.end());
}

void TrainingRun::ReadText() {
  const Tokenizer tokenizer = files_.MakeTokenizer();
  text_ = TrainingText::Load(request_.data, tokenizer, config_.vocabulary);
  if (const auto warning = tokenizer.RepeatedBosWarning(text_.tokens, request_.data)) {
    notes_.push_back(*warning);
  }
  text_.CheckLength(job().options.batch, job().options.sequence);
  if (!request_.resume.empty() && start_.text_checksum != text_.checksum) {
    notes_.push_back(
        fmt::format("{} is not the checkpoint's text: reading it from its start", request_.data));
    start_.tokens_read = 0;
  }
  start_.tokens_read = text_.TokensReadAs(job().options.sequence, start_.tokens_read,
                                          std::max<int64_t>(1, resumed_job_.options.sequence));
  start_.text_checksum = text_.checksum;
}

std::map<std::string, std::string> TrainingRun::Identity() const {
  return {{"the text of --data",
           fmt::format("{} tokens, crc32c {:08x}", text_.tokens.size(), text_.checksum)},
          {"the model's config", ChecksumText(files_.texts.at(TrainingFiles::kConfig))},
          {"the tokenizer", ChecksumText(files_.texts.at(TrainingFiles::kTokenizer))},
          {"the checkpoint of --resume", request_.resume.empty() ? "none" : resumed_checksum_}};
}

int64_t TrainingRun::Run(World& world, const RunEvents& events) const {
  return Loop(*this, world, events).Run();
}

}  // namespace weft::internal
