#pragma once

#include "weft/tools/cli/command.h"

// Each adds one command to the CLI, and is defined in the file named after it.
namespace weft::cli {

void AddBenchCommand(Command weft);
void AddCheckpointCommand(Command weft);
void AddClusterCommand(Command weft);
void AddCompletionCommand(Command weft);
void AddDoctorCommand(Command weft);
void AddEvalCommand(Command weft);
void AddGenerateCommand(Command weft);
void AddLayoutCommand(Command weft);
void AddOpCommand(Command weft);
void AddPlanCommand(Command weft);
void AddRedistributeCommand(Command weft);
void AddReportCommand(Command weft);
void AddScheduleCommand(Command weft);
void AddTokenizeCommand(Command weft);
void AddTrainCommand(Command weft);

}  // namespace weft::cli
