// Writes a shell's completion script from the commands as they are declared.

#include <absl/strings/str_replace.h>
#include <fmt/ranges.h>

#include <map>
#include <memory>

#include "weft/base/error.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/standard_streams.h"

namespace weft::cli {
namespace {

// Returns the words that a flag takes, or nothing if it takes a path or any other text.
std::string_view ChoicesFor(std::string_view flag) {
  static const std::map<std::string_view, std::string_view> kChoices = {
      {"--device", "cpu cuda"},
      {"--dtype", "f32 bf16 f16 f64"},
      {"--reduce-dtype", "f32 bf16"},
      {"--schedule", "gpipe 1f1b interleaved interleaved-zb zbv"},
      {"--shard", "optimizer gradients parameters"},
  };
  const auto found = kChoices.find(flag);
  return found != kChoices.end() ? found->second : "";
}

// Returns an arm of a `case` for the command at `path`, and for each command below it.
std::string BashArms(const CommandOutline& command, const std::string& path) {
  std::vector<std::string> names, flags, valued;
  std::string below;
  for (const CommandOutline& subcommand : command.subcommands) {
    names.push_back(subcommand.name);
    below += BashArms(subcommand, path + " " + subcommand.name);
  }
  for (const auto& [name, help, takes_value] : command.flags) {
    flags.push_back(name);
    if (takes_value) valued.push_back(name);
    if (ChoicesFor(name).empty()) continue;
    below += fmt::format("    '{} '*{}' ') commands='{}' ;;\n", path, name, ChoicesFor(name));
  }
  // A flag's value is left to the shell, which offers paths.
  if (!valued.empty()) {
    below += fmt::format("    '{0} '*{1}' ') ;;\n", path,
                         fmt::join(valued, fmt::format("' ' | '{} '*", path)));
  }
  return fmt::format("{}    '{} '*) commands='{}' flags='{}' ;;\n", below, path,
                     fmt::join(names, " "), fmt::join(flags, " "));
}

std::string BashScript(const CommandOutline& weft) {
  return fmt::format(R"(_weft() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} line='weft ' commands= flags= i
  for ((i = 1; i < COMP_CWORD; ++i)); do line+="${{COMP_WORDS[i]}} "; done
  case $line in
{}  esac
  [[ $word == -* ]] && commands=$flags
  COMPREPLY=($(compgen -W "$commands" -- "$word"))
}}
complete -o default -F _weft weft
)",
                     BashArms(weft, "weft"));
}

std::string FishQuoted(std::string_view text) {
  return fmt::format("'{}'", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"'", "\\'"}}));
}

// `condition` is true once the command has been typed.
std::string FishLines(const CommandOutline& command, const std::string& condition) {
  std::vector<std::string> names;
  for (const CommandOutline& subcommand : command.subcommands) names.push_back(subcommand.name);
  const std::string start = fmt::format(
      "complete -c weft -n '{}{}{}'", condition,
      names.empty() ? "" : "; and not __fish_seen_subcommand_from ", fmt::join(names, " "));
  std::string lines;
  for (const auto& [name, help, takes_value] : command.flags) {
    const std::string value = !ChoicesFor(name).empty() ? " -xa " + FishQuoted(ChoicesFor(name))
                              : takes_value             ? " -r"
                                                        : "";
    lines += fmt::format("{} -l {}{} -d {}\n", start, name.substr(2), value, FishQuoted(help));
  }
  for (const CommandOutline& subcommand : command.subcommands) {
    lines +=
        fmt::format("{} -fa {} -d {}\n", start, subcommand.name, FishQuoted(subcommand.summary));
    lines +=
        FishLines(subcommand, condition + "; and __fish_seen_subcommand_from " + subcommand.name);
  }
  return lines;
}

std::string CompletionScript(const CommandOutline& weft, const std::string& shell) {
  if (shell == "bash") return BashScript(weft);
  if (shell == "zsh") return "autoload -U +X bashcompinit && bashcompinit\n" + BashScript(weft);
  if (shell == "fish") return FishLines(weft, "true");
  Fail("the shell must be bash, zsh or fish, not {:?}", shell);
}

}  // namespace

void AddCompletionCommand(Command weft) {
  const auto shell = std::make_shared<std::string>();
  weft.Subcommand("completion", "Print a script that completes weft's commands and flags",
                  "source <(weft completion bash)")
      .Required("shell", *shell, "bash, zsh or fish")
      .Action([weft, shell] { Print(CompletionScript(weft.Outline(), *shell)); });
}

}  // namespace weft::cli
