#include <algorithm>
#include <cmath>
#include <memory>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/models/training/evaluation_run.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/data_flags.h"
#include "weft/tools/cli/job_flags.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/cli/standard_streams.h"

namespace weft::cli {
namespace {

struct EvalArguments {
  internal::EvaluationRequest request;
  bool json = false;
  RunOptions run;
};

void Evaluate(EvalArguments& arguments, const Command& command) {
  const internal::EvaluationRequest& request = arguments.request;
  CheckJobFlags(command, request.job);
  if (!command.Given("--seq")) Fail("--seq is required");
  if (command.Given("--batch") && request.job.options.batch < 1) {
    Fail("--batch must be 1 or more, not {}", request.job.options.batch);
  }
  arguments.run.set_exact(request.job.exact);
  arguments.run.CheckOutputs({}, InputPaths(request));
  const internal::EvaluationRun run(request);
  if (IsPrintingProcess()) std::ranges::for_each(run.Notes(), Note);
  Evaluation result;
  const auto evaluate = [&](World& world) {
    const Evaluation own = run.Run(world);
    if (!std::isfinite(own.loss)) FailRun("the loss is not finite ({})", own.loss);
    if (world.rank() == 0) result = own;
  };
  arguments.run.Run(request.job.mesh, evaluate,
                    [&](Facts& facts) { DescribeInputs(run.Identity(), facts); });
  if (!IsPrintingProcess()) return;
  const double perplexity = std::exp(result.loss);
  if (arguments.json) {
    const internal::Json line = internal::Json::Object()
                                    .Set("loss", result.loss)
                                    .Set("perplexity", perplexity)
                                    .Set("tokens", result.tokens);
    Print(fmt::format("{}\n", line));
  } else {
    Print(fmt::format("loss {:.4f}  perplexity {:.2f}  over {} tokens\n", result.loss, perplexity,
                      result.tokens));
  }
}

}  // namespace

void AddEvalCommand(Command weft) {
  const auto arguments = std::make_shared<EvalArguments>();
  internal::EvaluationRequest& request = arguments->request;
  Command command =
      weft.Subcommand("eval", "Give a language model's loss and perplexity on some files",
                      "weft eval --model distilbert/distilgpt2 --data book.txt --seq 256");
  command.Required("--model", request.model, "A hub name, a model folder or a checkpoint");
  AddDataFlags(command, request);
  AddJobFlags(command, request.job, JobField::kEval);
  command.SetHelp("--batch", "Rows at a time, over all ranks; by default 1,024 tokens for each")
      .Option("--json", arguments->json, "Print the result as JSON");
  arguments->run.AddLaunchFlagsTo(command);
  command.Action([arguments, command] { Evaluate(*arguments, command); });
}

}  // namespace weft::cli
