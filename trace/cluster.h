#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.h"

namespace weft {

// The hardware that a cost model assumes. Figures are for one device, in bytes, seconds and FLOPs.
// Ranks fill the nodes in order. docs/planning.md describes the file.
struct Cluster {
  struct Link {
    double latency = 0;    // Of one hop.
    double bandwidth = 0;  // In each direction.
  };
  using Rates = std::map<DType, double>;

  // A preset, or else a file.
  static Cluster Load(const std::string& name);
  // From the text of a file; `source` names it in messages. A key that is missing, unknown or out
  // of range is refused by name.
  static Cluster Parse(std::string text, std::string_view source);
  // h100 or a100, in any letter case; empty for any other name.
  static std::optional<Cluster> Preset(std::string_view name);

  // The text that Parse reads.
  std::string ToJson() const;

  // Each falls back on the one before. They throw, naming the key, if the dtype has no peak.
  double PeakFlops(DType type) const;
  double MatmulFlops(DType type) const;
  double AttentionFlops(DType type) const;

  std::string name;
  int64_t memory_bytes = 0;
  double memory_bandwidth = 0;  // Reads plus writes.
  Rates peak_flops, matmul_flops, attention_flops;
  double launch_seconds = 0;  // Added to every kernel and collective.
  int gpus_per_node = 1;
  Link inside_node, between_nodes;
  // Whether a device computes while its data moves. A CPU core moves the data itself.
  bool overlap = true;
  // What plans compute in, unless told otherwise.
  DType dtype = DType::kF32;
  std::vector<std::string> sources;  // Where the figures come from.
};

}  // namespace weft
