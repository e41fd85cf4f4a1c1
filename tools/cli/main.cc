#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/run_cli.h"
#include "weft/tools/cli/version.h"

namespace weft::cli {
namespace {

void AddCommands(Command weft) {
  AddBenchCommand(weft);
  AddCheckpointCommand(weft);
  AddClusterCommand(weft);
  AddCompletionCommand(weft);
  AddDoctorCommand(weft);
  AddEvalCommand(weft);
  AddGenerateCommand(weft);
  AddLayoutCommand(weft);
  AddRedistributeCommand(weft);
  AddOpCommand(weft);
  AddPlanCommand(weft);
  AddReportCommand(weft);
  AddScheduleCommand(weft);
  AddTokenizeCommand(weft);
  AddTrainCommand(weft);
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  return weft::cli::RunCli(argc, argv, weft::cli::kVersion, weft::cli::AddCommands);
}
