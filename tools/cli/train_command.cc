#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/models/training/training_run.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/data_flags.h"
#include "weft/tools/cli/job_flags.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/tools/cli/step_log.h"
#include "weft/tools/cli/stop_signal.h"

namespace weft::cli {
namespace {

using internal::StepReport;
using internal::TrainingRun;

struct TrainArguments {
  internal::RunRequest request;
  bool in_order = false;
  bool json = false;
  std::string log;
  RunOptions run;
};

internal::RunRequest MakeRequest(const TrainArguments& arguments, const Command& command) {
  internal::RunRequest request = arguments.request;
  CheckJobFlags(command, request.job);
  request.utilisation = arguments.json || !arguments.log.empty();
  request.given = [command, in_order = arguments.in_order](const std::string& name) {
    return command.Given("--" + name) || (name == "shuffle" && in_order);
  };
  if (request.job.shuffle && arguments.in_order) {
    Fail("--shuffle and --no-shuffle contradict each other");
  }
  return request;
}

void CheckPaths(const internal::RunRequest& request, const TrainArguments& arguments) {
  using internal::SafetensorsFolder;
  std::vector<FlagPath> inputs = InputPaths(request);
  AddDataPaths("--validate", request.validate, inputs);
  inputs.insert(inputs.end(), {{"--resume", request.resume}, {"--save", request.save}});
  arguments.run.CheckOutputs({{"--log", arguments.log}}, inputs);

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
  for (const char* flag : {"--validate", "--resume", "--no-shuffle", "--log"}) facts.erase(flag);
  facts["--save"] = Presence(request.save);
  DescribeInputs(run.Identity(), facts);
}

void Train(TrainArguments& arguments, const Command& command) {
  const internal::RunRequest request = MakeRequest(arguments, command);
  CheckPaths(request, arguments);
  const TrainingRun run(request);
  // The folder of a hub model is known only now.
  arguments.run.CheckOutputs({{"--log", arguments.log}},
                             {{"--model", run.weights_folder().value_or("")}});
  if (IsPrintingProcess()) std::ranges::for_each(run.notes(), Note);
  std::optional<StepLog> log;
  if (IsPrintingProcess() && !arguments.log.empty()) log.emplace(arguments.log);
  StepText text(request.steps);
  std::string saved_in;  // A save may go to another folder than --save.
  const auto on_step = [&](const StepReport& report) {
    if (report.saved) saved_in = report.saved->folder;
    const internal::Json line = StepJson(report);
    if (log) log->Append(line);
    Print(arguments.json ? fmt::format("{}\n", line) : text.Line(report));
  };
  const internal::RunEvents events{.on_note = Note, .on_step = on_step, .stop_requested = [&] {
                                     return StopRequested() || OutputLost();
                                   }};
  int64_t reached = request.steps;  // Rank 0 tells.
  CatchStopSignals();
  arguments.run.set_seed(run.job().seed);
  arguments.run.set_exact(run.job().exact);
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
  Note(fmt::format("interrupted after step {}, which is saved; go on with {}", reached,
                   request.auto_resume ? "the same command" : "--resume " + saved_in));
}

}  // namespace

void AddTrainCommand(Command weft) {
  const auto arguments = std::make_shared<TrainArguments>();
  internal::RunRequest& request = arguments->request;
  Command command = weft.Subcommand(
      "train", "Train or fine-tune a language model",
      "weft train --model distilbert/distilgpt2 --mesh dp=2,tp=2 --data book.txt --steps 100 "
      "--batch 4 --seq 64 --save run");
  command.Option("--model", request.model, "A hub name, a model folder or a bare config.json")
      .Required("--steps", request.steps, "The step to stop at");
  AddDataFlags(command, request);
  AddJobFlags(command, request.job, JobField::kTrain);
  command.Option("--no-shuffle", arguments->in_order, "Stop shuffling in a resumed run")
      .Option("--validate", request.validate, "Report the loss on these files after the last step")
      .Option("--validate-every", request.validate_every, "Also report it every so many steps")
      .Option("--from-scratch", request.from_scratch, "Start from random weights")
      .Option("--save", request.save, "Save a checkpoint in this folder at the end and on Ctrl-C")
      .Option("--save-every", request.save_every, "Also save every so many steps")
      .Option("--resume", request.resume, "Go on from this checkpoint, on any mesh, with its flags")
      .Option("--async-save", request.async_save,
              "Write the saves of --save-every in the background")
      .Option("--keep", request.keep, "Keep this many of the newest checkpoints")
      .Option("--auto-resume", request.auto_resume,
              "Go on from the newest sound checkpoint in --save, if it has one")
      .Option("--log", arguments->log, "Append each step's line of JSON to this file")
      .Option("--json", arguments->json, "Print a line of JSON for each step");
  arguments->run.AddLaunchFlagsTo(command);
  command.Action([arguments, command] { Train(*arguments, command); });
}

}  // namespace weft::cli
