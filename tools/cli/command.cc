#include "weft/tools/cli/command.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "weft/tools/cli/report_error.h"
#include "weft/tools/cli/run_cli.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/tools/numbers/parse_number.h"

namespace weft::cli {
namespace {

// CLI11 would cut a value such as "[8, 16]:[Shard(0)]" into a list at its commas, and would take
// the next argument for the value of "--lr=". So those end in this mark while they are parsed.
constexpr char kKeepWhole = '\x1f';

std::string Unmark(std::string value) {
  if (value.ends_with(kKeepWhole)) value.pop_back();
  return value;
}

// Last first, as CLI11 takes them.
std::vector<std::string> MarkedArguments(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string& argument = arguments.emplace_back(argv[i]);
    if (argument.ends_with(']') || argument.ends_with('=')) argument += kKeepWhole;
  }
  return arguments;
}

// An unset shell variable leaves an empty value, or without quotes lets the next flag move up.
std::string ReadWord(const CLI::App& app, const std::string& name, const std::string& marked) {
  std::string text = Unmark(marked);
  if (text.empty()) Fail("{} needs a value, but was given the empty text \"\"", name);
  if (text.starts_with("--") &&
      app.get_option_no_throw(text.substr(0, text.find('='))) != nullptr) {
    Fail("{} needs a value, but is followed by the flag {}", name, text);
  }
  return text;
}

template <typename T>
T ReadNumber(const std::string& name, const std::string& text) {
  const std::optional<T> number = internal::ParseNumber<T>(text);
  if (number && !std::isnan(*number)) return *number;
  if constexpr (std::is_integral_v<T>) {
    const std::optional<double> real = internal::ParseNumber<double>(text);
    if (real && text.find_first_not_of("+-0123456789") == std::string::npos) {
      Fail("{} cannot be {}: it is too {}", name, text, *real > 0 ? "large" : "small");
    }
    Fail("{} must be a whole number in plain digits, not {:?}", name, text);
  }
  Fail("{} must be a number such as 0.001 or 1e-3, not {:?}", name, text);
}

CLI::Option* AddOption(CLI::App& app, const std::string& name, const CLI::callback_t& read,
                       const std::string& help) {
  // A flag that has swallowed the next one is the cause, and the missing flag only its effect.
  return app.add_option(name, read, help)
      ->callback_priority(CLI::CallbackPriority::PreRequirementsCheck);
}

template <typename T>
void Declare(CLI::App& app, const std::string& name, T& value, const std::string& help) {
  constexpr bool kIsList = std::is_same_v<T, std::vector<std::string>>;
  const auto read = [&app, name, &value](const std::vector<std::string>& words) {
    if constexpr (kIsList) {
      for (const std::string& word : words) value.push_back(ReadWord(app, name, word));
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = ReadWord(app, name, words[0]);
    } else {
      value = ReadNumber<T>(name, ReadWord(app, name, words[0]));
    }
    return true;
  };
  CLI::Option* option = AddOption(app, name, read, help)
                            ->type_name(std::is_integral_v<T>         ? "INT"
                                        : std::is_floating_point_v<T> ? "FLOAT"
                                                                      : "TEXT");
  if constexpr (kIsList) {
    option->expected(1, -1)->allow_extra_args();
  } else if (value != T{}) {
    option->default_str(fmt::to_string(value));
  }
}

void Declare(CLI::App& app, const std::string& name, bool& value, const std::string& help) {
  app.add_flag(name, value, help);
}

std::string Explain(const CLI::ParseError& error, const CLI::App& app) {
  std::string command;
  for (const CLI::App* level = &app;; level = level->get_subcommands()[0]) {
    command += (command.empty() ? "" : " ") + level->get_name();
    const std::vector<std::string> unknown = level->remaining();
    if (level->get_require_subcommand_min() == 0) break;
    if (!unknown.empty()) {
      return fmt::format("{:?} is not a command; see {} --help", Unmark(unknown[0]), command);
    }
    if (level->get_subcommands().empty()) break;
  }
  std::string cause = error.what();
  std::erase(cause, kKeepWhole);
  return fmt::format("{}; see {} --help", cause, command);
}

void ParseAndRun(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(MarkedArguments(argc, argv));
  } catch (const CLI::Success& success) {
    app.exit(success);
  } catch (const CLI::ParseError& error) {
    Fail("{}", Explain(error, app));
  }
  if (!FlushStandardStreams()) FailRun("cannot write to standard output");
}

}  // namespace

struct Command::State {
  std::vector<Command> subcommands;
  std::map<std::string, std::function<std::string()>> values;
  std::function<int(const Error&)> report = ReportOwnError;
};

Command::Command(CLI::App* app) : app_(app), state_(std::make_shared<State>()) {}

Command Command::Subcommand(const std::string& name, const std::string& summary,
                            const std::string& example) {
  app_->require_subcommand(1);
  return state_->subcommands.emplace_back(
      app_->add_subcommand(name, summary)->footer("Example:\n  " + example));
}

template <typename T>
Command& Command::Option(const std::string& name, T& value, const std::string& help) {
  Declare(*app_, name, value, help);
  state_->values[name] = [&value] {
    if constexpr (std::is_same_v<T, std::string>) return fmt::format("{:?}", value);
    return fmt::format("{}", value);
  };
  return *this;
}

template <typename T>
Command& Command::Required(const std::string& name, T& value, const std::string& help) {
  Option(name, value, help);
  app_->get_option(name)->required();
  return *this;
}

Command& Command::Parsed(const std::string& name, std::function<void(const std::string&)> read,
                         std::function<std::string()> show, const std::string& help) {
  const auto take = [app = app_, name, read = std::move(read)](const CLI::results_t& words) {
    ParseFlag(name, ReadWord(*app, name, words[0]), read);
    return true;
  };
  AddOption(*app_, name, take, help)->type_name("TEXT")->default_str(show());
  state_->values[name] = std::move(show);
  return *this;
}

Command& Command::SetHelp(const std::string& name, const std::string& help) {
  app_->get_option(name)->description(help)->default_str("");
  return *this;
}

#define WEFT_OPTION_TYPE(T)                                                      \
  template Command& Command::Option(const std::string&, T&, const std::string&); \
  template Command& Command::Required(const std::string&, T&, const std::string&)
WEFT_OPTION_TYPE(bool);
WEFT_OPTION_TYPE(int);
WEFT_OPTION_TYPE(int64_t);
WEFT_OPTION_TYPE(uint64_t);
WEFT_OPTION_TYPE(double);
WEFT_OPTION_TYPE(std::string);
WEFT_OPTION_TYPE(std::vector<std::string>);
#undef WEFT_OPTION_TYPE

std::string Command::name() const {
  std::string name = app_->get_name();
  for (const CLI::App* level = app_->get_parent(); level != nullptr; level = level->get_parent()) {
    name.insert(0, level->get_name() + " ");
  }
  return name;
}

CommandOutline Command::Outline() const {
  CommandOutline outline = {app_->get_name(), app_->get_description()};
  for (const CLI::Option* option : app_->get_options()) {
    for (const std::string& name : option->get_lnames()) {
      outline.flags.push_back(
          {"--" + name, option->get_description(), option->get_expected_min() > 0});
    }
  }
  for (const Command& subcommand : state_->subcommands)
    outline.subcommands.push_back(subcommand.Outline());
  return outline;
}

bool Command::Given(const std::string& name) const {
  const CLI::Option* option = app_->get_option_no_throw(name);
  return option != nullptr && option->count() > 0;
}

std::map<std::string, std::string> Command::Values() const {
  std::map<std::string, std::string> values;
  for (const auto& [name, value] : state_->values) values[name] = value();
  return values;
}

void Command::Action(std::function<void()> action) { app_->callback(std::move(action)); }

void Command::SetErrorReporter(std::function<int(const Error&)> report) {
  state_->report = std::move(report);
}

int Command::Report(const Error& error) const {
  for (const Command& subcommand : state_->subcommands) {
    if (subcommand.app_->parsed()) return subcommand.Report(error);
  }
  return state_->report(error);
}

int RunCli(int argc, char** argv, const std::string& version, void (*add_commands)(Command)) {
  PrepareStandardStreams();
  CLI::App app("Distributed tensors: run sharded models, and see what a sharding costs.", "weft");
  app.set_version_flag("--version", version);
  app.get_formatter()->enable_footer_formatting(false);
  const Command weft(&app);
  add_commands(weft);
  try {
    ParseAndRun(app, argc, argv);
    return 0;
  } catch (const std::exception&) {
    return weft.Report(CurrentError());
  }
}

}  // namespace weft::cli
