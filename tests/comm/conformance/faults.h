#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "weft/comm/launch.h"

namespace weft::testing {

// A wrong program, which every back end must end with a message.
struct Fault {
  std::string_view name;
  int ranks;
  void (*run)(World&);
  std::vector<std::string_view> message_holds;
  enum Kind {
    kMismatch,  // No rank may get past it, since it could then read a result.
    kOneSided,  // A rank that receives nothing wrong may get past it.
    kStall,     // Only the deadline can tell it from a slow program.
  } kind = kMismatch;
};

std::span<const Fault> Faults();

using Launcher = std::function<void(const LaunchOptions&, const std::function<void(World&)>&)>;

// Launches the fault, with this deadline if it needs one, and throws unless that fails as it
// should.
void ExpectReported(const Fault& fault, const Launcher& launch, double timeout_seconds);

}  // namespace weft::testing
