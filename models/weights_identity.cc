#include "weft/models/weights_identity.h"

#include <absl/crc/crc32c.h>
#include <fmt/format.h>

#include <vector>

namespace weft::internal {
namespace {

constexpr int64_t kRuns = 4, kRunElements = 4096;

std::string Sample(const SafetensorsFolder& files, const SafetensorsEntry& entry) {
  const int64_t elements = entry.shape.product();
  const int64_t run_bytes = kRunElements * (entry.bytes / elements);
  std::string bytes(kRuns * run_bytes, '\0');
  for (int64_t run = 0; run < kRuns; ++run) {
    const int64_t first = (elements - kRunElements) * run / (kRuns - 1);
    files.Read(entry.name, {elements}, {{first}, {kRunElements}}, &bytes[run * run_bytes]);
  }
  return bytes;
}

}  // namespace

std::string WeightsIdentity(const SafetensorsFolder& files, int64_t whole_bytes) {
  const std::vector<std::string> names = files.names();
  int64_t bytes = 0;
  for (const std::string& name : names) bytes += files.Find(name)->bytes;

  absl::crc32c_t crc{0};
  for (const std::string& name : names) {
    const SafetensorsEntry& entry = *files.Find(name);
    crc = absl::ExtendCrc32c(crc, fmt::format("{} {} {}", name, entry.dtype_name, entry.shape));
    if (!entry.dtype) continue;  // No model reads it.
    const bool whole = bytes <= whole_bytes || entry.shape.product() <= kRuns * kRunElements;
    crc = absl::ExtendCrc32c(
        crc, whole ? std::to_string(files.FileOf(name).Checksum(name)) : Sample(files, entry));
  }
  return fmt::format("{} tensors of {} bytes with the checksum {:08x}", names.size(), bytes,
                     static_cast<uint32_t>(crc));
}

}  // namespace weft::internal
