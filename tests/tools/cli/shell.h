#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "weft/io/json.h"
#include "weft/tests/support/run_command.h"

namespace weft::testing {

// Runs bash scripts in a scratch folder that holds a tiny model, m, and a text, a.txt. Scripts have
// `weft` on their path, $TRAIN and $GENERATE for commands that lack only --model and train's --data
// and --steps, and `two "COMMAND" "COMMAND"`, which starts two processes under mpirun.
class Shell {
 public:
  Shell();

  std::string Path(const std::string& name) const { return folder_ + "/" + name; }
  std::string Read(const std::string& name) const;

  // Checks the script's exit status, and that its standard error holds each of `parts`.
  CommandResult Run(const std::string& script, int status = 0,
                    std::initializer_list<std::string_view> parts = {}) const;

  // The step of a checkpoint, which must verify.
  int SavedStep(const std::string& folder) const;

 private:
  std::string folder_;
};

// The name of this host.
std::string ThisHost();

}  // namespace weft::testing
