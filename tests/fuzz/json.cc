// Accepted JSON must read back from its dump, and each value must be able to say where it is.

#include "weft/io/json.h"

#include "weft/tests/fuzz/fuzz_target.h"

using weft::internal::Json;
using weft::testing::Require;
using weft::testing::UnlessRefused;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(weft::testing::AsText(data, size));
  const auto json = UnlessRefused([&] { return Json::Parse(text, "input"); });
  if (!json) return 0;
  Require(Json::Parse(json->Dump(size % 3), "dump") == *json, "a dump reads back");
  Json last = *json;
  while ((last.is_array() || last.is_object()) && last.size() > 0) {
    last = last.is_array() ? last.items().back() : last.members().back().second;
  }
  UnlessRefused([&] { return last.As<int>(); });
  return 0;
}
