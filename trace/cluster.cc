#include "weft/trace/cluster.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"

namespace weft {
namespace {

using internal::Json;

constexpr int64_t kMaxClusterBytes = 1 << 20;
constexpr int kMaxGpusPerNode = 1 << 20;

constexpr std::string_view kH100 = R"({
  "name": "h100", "dtype": "bf16", "memory_bytes": 80e9, "memory_bandwidth": 3.35e12,
  "peak_flops": {"f64": 66.9e12, "f32": 66.9e12, "bf16": 989.4e12, "f16": 989.4e12},
  "matmul_flops": {"bf16": 794.5e12},
  "launch_seconds": 3.6e-6, "gpus_per_node": 8,
  "inside_node": {"latency": 0.47e-6, "bandwidth": 450e9},
  "between_nodes": {"latency": 2.7e-6, "bandwidth": 50e9},
  "sources": [
    "H100 SXM5 memory, peaks and NVLink: https://glennklockwood.com/garden/processors/h100",
    "8 GPUs, each with 400 Gb/s: https://glennklockwood.com/garden/nodes/azure-nd-h100-v5",
    "matmul_flops: the best measured in https://github.com/stas00/ml-engineering",
    "Launch and latencies: ring with LL in src/graph/tuning.cc of https://github.com/NVIDIA/nccl"
  ]})";

constexpr std::string_view kA100 = R"({
  "name": "a100", "dtype": "bf16", "memory_bytes": 80e9, "memory_bandwidth": 2.039e12,
  "peak_flops": {"f64": 19.5e12, "f32": 19.5e12, "bf16": 312e12, "f16": 312e12},
  "matmul_flops": {"bf16": 271.2e12},
  "launch_seconds": 3.6e-6, "gpus_per_node": 8,
  "inside_node": {"latency": 0.47e-6, "bandwidth": 300e9},
  "between_nodes": {"latency": 2.7e-6, "bandwidth": 25e9},
  "sources": [
    "A100 80G SXM4 memory, peaks and NVLink: https://glennklockwood.com/garden/processors/A100",
    "8 GPUs, each with HDR InfiniBand (200 Gb/s): Azure's ND A100 v4 series, learn.microsoft.com",
    "matmul_flops: the best measured in https://github.com/stas00/ml-engineering",
    "Launch and latencies: ring with LL in src/graph/tuning.cc of https://github.com/NVIDIA/nccl"
  ]})";

// A misspelt optional key would otherwise change the answer without a word.
void CheckKeys(const Json& object, std::initializer_list<std::string_view> known) {
  for (const auto& [key, value] : object.members()) {
    if (std::ranges::count(known, key) != 0) continue;
    value.Refuse(fmt::format("is not a known key; those are {}", absl::StrJoin(known, ", ")));
  }
}

double InRange(const Json& value, double least, double most) {
  const double number = value.AsDouble();
  if (!(number >= least && number <= most)) {
    value.Refuse(fmt::format("must be from {} to {}, not {}", least, most, value.Describe()));
  }
  return number;
}

double Rate(const Json& value) { return InRange(value, 1, 1e30); }
double Seconds(const Json& value) { return InRange(value, 0, 1e3); }

DType FloatNamed(const std::string& name, const Json& place) {
  try {
    if (const DType dtype = ParseDType(name); IsFloat(dtype)) return dtype;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the message below names the key.
  }
  place.Refuse(fmt::format("must name f32, bf16, f16 or f64, not {:?}", name));
}

Cluster::Rates ReadRates(const std::optional<Json>& object) {
  Cluster::Rates rates;
  if (!object) return rates;
  for (const auto& [key, value] : object->members()) rates[FloatNamed(key, value)] = Rate(value);
  return rates;
}

Cluster::Link ReadLink(const Json& object) {
  CheckKeys(object, {"latency", "bandwidth"});
  return {Seconds(object["latency"]), Rate(object["bandwidth"])};
}

Json RatesJson(const Cluster::Rates& rates) {
  Json object = Json::Object();
  for (const auto& [dtype, rate] : rates) object.Set(format_as(dtype), rate);
  return object;
}

Json LinkJson(const Cluster::Link& link) {
  return Json::Object().Set("latency", link.latency).Set("bandwidth", link.bandwidth);
}

}  // namespace

Cluster Cluster::Load(const std::string& name) {
  if (std::optional<Cluster> preset = Preset(name)) return *std::move(preset);
  if (!internal::IsFile(name) && name.find_first_of("./") == std::string::npos) {
    Fail("the cluster {:?} is neither a preset (h100, a100) nor a file", name);
  }
  return Parse(internal::ReadFile(name, kMaxClusterBytes), name);
}

Cluster Cluster::Parse(std::string text, std::string_view source) {
  const Json json = Json::Parse(std::move(text), source);
  CheckKeys(json, {"name", "dtype", "memory_bytes", "memory_bandwidth", "peak_flops",
                   "matmul_flops", "attention_flops", "launch_seconds", "gpus_per_node",
                   "inside_node", "between_nodes", "overlap", "sources"});
  const std::optional<Json> launch = json.Find("launch_seconds");
  const std::optional<Json> dtype = json.Find("dtype");
  Cluster cluster = {
      .name = json.Get<std::string>("name", std::string(source)),
      .memory_bytes = std::llround(InRange(json["memory_bytes"], 1, 1e18)),
      .memory_bandwidth = Rate(json["memory_bandwidth"]),
      .peak_flops = ReadRates(json["peak_flops"]),
      .matmul_flops = ReadRates(json.Find("matmul_flops")),
      .attention_flops = ReadRates(json.Find("attention_flops")),
      .launch_seconds = launch ? Seconds(*launch) : 0,
      .gpus_per_node = static_cast<int>(json["gpus_per_node"].AsInt(1, kMaxGpusPerNode)),
      .inside_node = ReadLink(json["inside_node"]),
      .between_nodes = ReadLink(json["between_nodes"]),
      .overlap = json.Get<bool>("overlap", true),
      .dtype = dtype ? FloatNamed(dtype->AsString(), *dtype) : DType::kF32,
      .sources = json.Get<std::vector<std::string>>("sources", {})};
  // Else a preset's copy with only its peak edited would keep the preset's speed.
  for (const auto& [type, rate] : cluster.matmul_flops) {
    const auto peak = cluster.peak_flops.find(type);
    if (peak == cluster.peak_flops.end() || rate <= peak->second) continue;
    json["matmul_flops"].Refuse(
        fmt::format("has {:g} for {}, above its peak_flops of {:g}", rate, type, peak->second));
  }
  if (!dtype && cluster.peak_flops.size() == 1) {
    cluster.dtype = cluster.peak_flops.begin()->first;
  }
  return cluster;
}

std::optional<Cluster> Cluster::Preset(std::string_view name) {
  const std::string preset = absl::AsciiStrToLower(name);
  if (preset == "h100") return Parse(std::string(kH100), preset);
  if (preset == "a100") return Parse(std::string(kA100), preset);
  return std::nullopt;
}

std::string Cluster::ToJson() const {
  return Json::Object()
      .Set("name", name)
      .Set("dtype", format_as(dtype))
      .Set("memory_bytes", memory_bytes)
      .Set("memory_bandwidth", memory_bandwidth)
      .Set("peak_flops", RatesJson(peak_flops))
      .Set("matmul_flops", RatesJson(matmul_flops))
      .Set("attention_flops", RatesJson(attention_flops))
      .Set("launch_seconds", launch_seconds)
      .Set("gpus_per_node", gpus_per_node)
      .Set("inside_node", LinkJson(inside_node))
      .Set("between_nodes", LinkJson(between_nodes))
      .Set("overlap", overlap)
      .Set("sources", sources)
      .Dump(2);
}

double Cluster::PeakFlops(DType type) const {
  const auto found = peak_flops.find(type);
  if (found == peak_flops.end()) Fail("the cluster {} has no key peak_flops.{}", name, type);
  return found->second;
}

double Cluster::MatmulFlops(DType type) const {
  const auto found = matmul_flops.find(type);
  return found != matmul_flops.end() ? found->second : PeakFlops(type);
}

double Cluster::AttentionFlops(DType type) const {
  const auto found = attention_flops.find(type);
  return found != attention_flops.end() ? found->second : MatmulFlops(type);
}

}  // namespace weft
