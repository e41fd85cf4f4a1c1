#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/error.h"

namespace CLI {
class App;
}  // namespace CLI

namespace weft::cli {

// What can follow a command on a command line.
struct CommandOutline {
  struct Flag {
    std::string name, help;  // The name has its dashes.
    bool takes_value;
  };
  std::string name, summary;
  std::vector<Flag> flags;
  std::vector<CommandOutline> subcommands;
};

// One command of the CLI; copies are handles to it. It wraps CLI11 so that only one file pays for
// compiling it.
class Command {
 public:
  explicit Command(CLI::App* app);

  // `example` is a whole command line, shown under --help.
  Command Subcommand(const std::string& name, const std::string& summary,
                     const std::string& example);

  // Declares "--name VALUE", or a positional argument if `name` has no dashes. `value` holds the
  // default, and must live until the action has run. T is std::string, int, int64_t, uint64_t,
  // double or std::vector<std::string>; bool makes a flag without a value. An empty value is
  // refused, and so is a number that is not plain decimal or does not fit in T.
  template <typename T>
  Command& Option(const std::string& name, T& value, const std::string& help);
  template <typename T>
  Command& Required(const std::string& name, T& value, const std::string& help);
  // Declares an option of any other type. `read` takes its text and throws if that is wrong, and
  // `show` gives the present value as text.
  Command& Parsed(const std::string& name, std::function<void(const std::string&)> read,
                  std::function<std::string()> show, const std::string& help);
  // Replaces an option's help, and the default that is shown with it.
  Command& SetHelp(const std::string& name, const std::string& help);

  // Such as "weft bench dispatch".
  std::string name() const;

  CommandOutline Outline() const;

  // Whether the command has this option and the user gave it.
  bool Given(const std::string& name) const;

  // What each option's variable holds now, as text.
  std::map<std::string, std::string> Values() const;

  // What the command does. It reports failure by throwing weft::Error.
  void Action(std::function<void()> action);

  // Replaces ReportOwnError for this command's errors, those in its flags included.
  void SetErrorReporter(std::function<int(const Error&)> report);

  // Reports an error as the subcommand that was chosen does, and returns the exit status.
  int Report(const Error& error) const;

 private:
  struct State;

  CLI::App* app_;
  std::shared_ptr<State> state_;
};

// Calls `parse(text)`, and puts the flag's name before the message of its error.
template <typename Parse>
auto ParseFlag(std::string_view flag, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const Error& error) {
    Fail("{}: {}", flag, error.what());
  }
}

}  // namespace weft::cli
