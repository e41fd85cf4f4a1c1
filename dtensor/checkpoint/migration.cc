#include "weft/dtensor/checkpoint/migration.h"

#include <string_view>

namespace weft::internal {

// In version 1 an optimizer saved no rate, and all its parameters shared one step count, except
// frozen ones, which had no state. A program may have put any prefix in front of the optimizer's
// names.
std::optional<std::string> StoredName(const Manifest& manifest, const std::string& name) {
  if (manifest.version > 1 || manifest.tensors.contains(name)) return name;
  constexpr std::string_view kOptimizer = "optimizer.", kSteps = "steps.";
  for (size_t at = name.find(kOptimizer); at != std::string::npos;
       at = name.find(kOptimizer, at + 1)) {
    const std::string optimizer = name.substr(0, at + kOptimizer.size());
    const std::string key = name.substr(optimizer.size());
    if (!manifest.tensors.contains(optimizer + "step")) continue;
    if (key.starts_with("rate.")) return std::nullopt;
    if (!key.starts_with(kSteps)) continue;
    for (const char* kind : {"exp_avg.", "momentum_buffer."}) {
      if (manifest.tensors.contains(optimizer + kind + key.substr(kSteps.size()))) {
        return optimizer + "step";
      }
    }
    return std::nullopt;
  }
  return name;
}

}  // namespace weft::internal
