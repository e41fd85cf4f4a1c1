#include "weft/tools/cli/job_flags.h"

#include <algorithm>
#include <type_traits>

namespace weft::cli {

void AddJobFlags(Command& command, Job& job, int commands) {
  for (const JobField& field : internal::JobFields(job)) {
    if ((field.commands & commands) == 0) continue;
    const std::string flag = fmt::format("--{}", field.name);
    std::string help(field.help);
    const auto declare = [&]<typename T>(T* value) {
      if constexpr (std::is_same_v<T, DeviceMesh>) help += "; they are " + AxisRoleNames();
      if constexpr (std::is_arithmetic_v<T>) {
        command.Option(flag, *value, help);
      } else {
        command.Parsed(
            flag, [field](const std::string& text) { ParseField(field, text); },
            [field] { return FormatField(field); }, help);
      }
    };
    std::visit(declare, field.value);
  }
}

void CheckJobFlags(const Command& command, const Job& job) {
  if (command.Given("--microbatches") && job.options.microbatches < 1) {
    Fail("--microbatches must be 1 or more, not {}", job.options.microbatches);
  }
  job.Check();
  if (std::ranges::max(job.mesh.ranks()) >= job.mesh.size()) {
    Fail("mesh {} must hold each of the ranks 0 to {}", job.mesh, job.mesh.size() - 1);
  }
}

std::vector<JobField> CommonFields(Job& job, int commands) {
  std::vector<JobField> fields = internal::JobFields(job);
  std::erase_if(fields, [&](const JobField& one) { return (one.commands & commands) != commands; });
  return fields;
}

}  // namespace weft::cli
