#pragma once

#include <string>
#include <vector>

#include "weft/models/job/job.h"
#include "weft/tools/cli/command.h"

// A Job on the command line. `commands` is a set of JobField::Command.
namespace weft::cli {

using internal::JobField;

// Declares a flag for each field that any of `commands` has. `job` must live until the action has
// run.
void AddJobFlags(Command& command, Job& job, int commands);

// Throws if those flags were given values that no model could run with.
void CheckJobFlags(const Command& command, const Job& job);

// The fields that all of `commands` have.
std::vector<JobField> CommonFields(Job& job, int commands);

}  // namespace weft::cli
