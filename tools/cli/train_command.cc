#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/models/training/training_run.h"
#include "weft/models/weights_identity.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/job_flags.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/tools/cli/stop_signal.h"

namespace weft::cli {
namespace {

using internal::Json;
using internal::StepReport;
using internal::TrainingRun;

struct TrainArguments {
  internal::RunRequest request;
  bool in_order = false;
  bool json = false;
  RunOptions run;
};

// A line for each step.
class ProgressPrinter {
 public:
  ProgressPrinter(const TrainArguments& arguments, const TrainerOptions& options)
      : arguments_(arguments), tokens_(static_cast<double>(options.batch * options.sequence)) {}

  void Show(const StepReport& report) {
    Print(arguments_.json ? JsonLine(report) : TextLine(report));
  }

 private:
  std::string JsonLine(const StepReport& report) const {
    Json line = Json::Object()
                    .Set("step", report.step)
                    .Set("loss", report.result.loss)
                    .Set("grad_norm", report.result.grad_norm)
                    .Set("ms", report.seconds * 1e3)
                    .Set("lr", report.rate)
                    .Set("tokens_per_second", tokens_ / report.seconds)
                    .Set("saved", report.saved);
    if (const double imbalance = report.result.expert_imbalance; imbalance > 0) {
      line.Set("expert_imbalance", imbalance);
    }
    return fmt::format("{}\n", line);
  }

  std::string TextLine(const StepReport& report) {
    // The first step also makes plans and communicators, so the second replaces it in the average.
    constexpr double kNewShare = 0.1;
    average_seconds_ += (report.seconds - average_seconds_) * (++printed_ <= 2 ? 1 : kNewShare);
    const int64_t last = arguments_.request.steps;
    const double imbalance = report.result.expert_imbalance;
    const double left = average_seconds_ * static_cast<double>(last - report.step);
    return fmt::format(
        "step {:>{}}/{}  loss {:7.4f}  grad norm {:8.4f}{}  lr {:.2e}  {:7.0f} tokens/s  {}{}\n",
        report.step, std::to_string(last).size(), last, report.result.loss, report.result.grad_norm,
        imbalance > 0 ? fmt::format("  busiest expert {:.2f}x", imbalance) : "", report.rate,
        tokens_ / report.seconds,
        report.step == last ? "done" : internal::FormatSeconds(left) + " left",
        report.saved ? "  saved in " + report.folder : "");
  }

  const TrainArguments& arguments_;
  double tokens_;
  double average_seconds_ = 0;
  int64_t printed_ = 0;
};

internal::RunRequest MakeRequest(const TrainArguments& arguments, const Command& command) {
  internal::RunRequest request = arguments.request;
  CheckJobFlags(command, request.job);
  request.given = [command, in_order = arguments.in_order](const std::string& name) {
    return command.Given("--" + name) || (name == "shuffle" && in_order);
  };
  if (request.job.shuffle && arguments.in_order) {
    Fail("--shuffle and --no-shuffle contradict each other");
  }
  return request;
}

void CheckPaths(const internal::RunRequest& request, const RunOptions& run) {
  using internal::SafetensorsFolder;
  std::vector<FlagPath> inputs = {
      {"--data", request.data}, {"--resume", request.resume}, {"--save", request.save}};
  AddModelPaths({"--model", request.model}, inputs);
  AddModelPaths({"--tokenizer", request.tokenizer}, inputs);
  run.CheckOutputs({}, inputs);

  for (const auto& [flag, path] : inputs) {
    std::error_code missing;
    if (flag == "--save" || !std::filesystem::equivalent(request.save, path, missing)) continue;
    if (internal::IsFile(path)) {
      Fail("cannot create the folder {}: --save names the same file as {}", request.save, flag);
    }
    for (const auto name : {SafetensorsFolder::kSingleFile, SafetensorsFolder::kIndexFile}) {
      if (flag == "--resume" || !internal::IsFile(fmt::format("{}/{}", path, name))) continue;
      Fail("--save {} would replace files of the model that {} {} names; choose another folder",
           request.save, flag, path);
    }
  }
}

void Describe(const TrainingRun& run, const internal::RunRequest& request, Facts& facts) {
  // These settings include what a resumed run takes from its checkpoint.
  internal::Metadata settings;
  internal::RecordJob(run.job(), settings);
  for (const auto& [name, value] : settings) facts["--" + name] = value;
  for (const char* flag : {"--model", "--tokenizer", "--data", "--resume", "--no-shuffle"})
    facts.erase(flag);
  facts["--save"] = Presence(request.save);
  facts.merge(run.Identity());
  if (run.weights_folder()) {
    facts["the weights of --model"] = internal::WeightsIdentity(
        internal::SafetensorsFolder(*run.weights_folder(), run.config().weights_file));
  } else {
    facts["the weights of --model"] = "none";
  }
}

void Train(TrainArguments& arguments, const Command& command) {
  const internal::RunRequest request = MakeRequest(arguments, command);
  CheckPaths(request, arguments.run);
  const TrainingRun run(request);
  // The folder of a hub model is known only now.
  arguments.run.CheckOutputs({}, {{"--model", run.weights_folder().value_or("")}});
  if (IsPrintingProcess()) std::ranges::for_each(run.notes(), Note);
  ProgressPrinter printer(arguments, run.job().options);
  std::string saved_in;  // A save may go to another folder than --save.
  const auto on_step = [&](const StepReport& report) {
    if (report.saved) saved_in = report.folder;
    printer.Show(report);
  };
  const internal::RunEvents events{.on_note = Note, .on_step = on_step, .stop_requested = [&] {
                                     return StopRequested() || OutputLost();
                                   }};
  int64_t reached = request.steps;  // Rank 0 tells.
  CatchStopSignals();
  arguments.run.set_seed(run.job().seed);
  const auto train = [&](World& world) {
    if (!request.save.empty()) CheckSharedFolder(world, {"--save", request.save});
    const int64_t step = run.Run(world, events);
    if (world.rank() == 0) reached = step;
  };
  arguments.run.Run(request.job.mesh, train, [&](Facts& facts) { Describe(run, request, facts); });
  // Ctrl-C also ends the reader of a pipe, and a hang-up the terminal, which is no fault.
  if (StopRequested()) AllowLostOutput();
  if (reached == request.steps) return;
  if (request.save.empty() && !StopRequested()) FailRun("cannot write to standard output");
  if (request.save.empty()) FailRun("interrupted after step {}, with no --save folder", reached);
  Note(fmt::format("interrupted after step {}, which is saved; go on with --resume {}", reached,
                   saved_in));
}

}  // namespace

void AddTrainCommand(Command weft) {
  const auto arguments = std::make_shared<TrainArguments>();
  internal::RunRequest& request = arguments->request;
  Command command = weft.Subcommand(
      "train", "Train a language model on a text file",
      "weft train --model distilbert/distilgpt2 --mesh dp=2,tp=2 --data book.txt --steps 100 "
      "--batch 4 --seq 64 --save run");
  command.Option("--model", request.model, "A hub name, a model folder or a bare config.json")
      .Required("--data", request.data, "A text file")
      .Required("--steps", request.steps, "The step to stop at");
  AddJobFlags(command, request.job, JobField::kTrain);
  command.Option("--no-shuffle", arguments->in_order, "Stop shuffling in a resumed run")
      .Option("--tokenizer", request.tokenizer, "A tokenizer.json or a model, if not --model's own")
      .Option("--from-scratch", request.from_scratch, "Start from random weights")
      .Option("--save", request.save, "Save a checkpoint in this folder at the end and on Ctrl-C")
      .Option("--save-every", request.save_every, "Also save every so many steps")
      .Option("--resume", request.resume, "Go on from this checkpoint, on any mesh, with its flags")
      .Option("--json", arguments->json, "Print a line of JSON for each step");
  arguments->run.AddLaunchFlagsTo(command);
  command.Action([arguments, command] { Train(*arguments, command); });
}

}  // namespace weft::cli
