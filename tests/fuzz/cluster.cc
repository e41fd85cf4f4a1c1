// An accepted cluster file must read back from its own text.

#include "weft/trace/cluster.h"

#include "weft/tests/fuzz/fuzz_target.h"

using weft::Cluster;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(weft::testing::AsText(data, size));
  const auto cluster = weft::testing::UnlessRefused([&] { return Cluster::Parse(text, "input"); });
  if (!cluster) return 0;
  const std::string dump = cluster->ToJson();
  weft::testing::Require(Cluster::Parse(dump, "dump").ToJson() == dump, "a dump reads back");
  return 0;
}
