#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/error.h"
#include "weft/comm/world.h"
#include "weft/tools/cli/output_paths.h"

// What the processes of a launcher tell each other before they start to work.
namespace weft::cli {

// What must be equal on all processes, by the name that a message gives it.
using Facts = std::map<std::string, std::string>;

// If this one differs, a message names no other.
inline constexpr char kCommandFact[] = "the command";

// Values for facts: whether a path was given, and the size and checksum of some bytes or a file.
std::string Presence(const std::string& path);
std::string Contents(std::string_view bytes);
std::string ContentsOfFile(const std::string& path);

// Each process sends one message to rank 0, and gets one back.
class ProcessCheck {
 public:
  // Collective. All ranks throw the same error if their facts differ, or if one called Share.
  void Compare(World& world, const Facts& facts);

  // For a process that has failed before its launch: it joins the launch of the others, to answer
  // their Compare with `error`. Returns the error that all then have, or nothing if it cannot join.
  // If the others are slow to come, it prints `error` and ends the process.
  std::optional<Error> Share(const Error& error);

  // The error of a launch, and on rank 0 the hosts of the ranks that its first line names.
  Error WithHosts(const Error& error) const;

 private:
  using RanksByValue = std::map<std::string, std::vector<int>>;

  void Exchange(World& world, const std::string& report);
  std::string Judge(const RanksByValue& reports) const;
  std::string Differences(const RanksByValue& reports) const;
  std::string List(const RanksByValue& values, std::string_view separator) const;

  std::vector<std::string> hosts_;  // By rank. Only rank 0 has them, once Compare has passed.
};

// Collective. Throws unless all processes see one and the same folder there. It creates the folder.
void CheckSharedFolder(World& world, const FlagPath& folder);

}  // namespace weft::cli
