#include "weft/tools/cli/plan_report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "weft/base/text.h"
#include "weft/tools/cli/job_flags.h"
#include "weft/tools/cli/table.h"

namespace weft::cli {
namespace {

using internal::FormatSeconds;
using internal::JobPlan;
using internal::Json;
using internal::ModelJob;
using internal::RankSummary;

std::string Bytes(int64_t bytes) { return internal::FormatBytes(static_cast<double>(bytes)); }

std::string ShellWord(const std::string& text) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./=,:+@").find(c) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return text;
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

// The fields of the plan that `other_commands` have too. They point into `job`, whose defaults this
// spells out.
std::vector<JobField> PlannedFields(Job& job, int other_commands = 0) {
  job.options.microbatches = static_cast<int>(job.Microbatches());
  return CommonFields(
      job, other_commands | (job.inference ? JobField::kPlanInference : JobField::kPlanTraining));
}

// "batch 4" or "recompute" for each of those fields that has an effect.
std::vector<std::string> Choices(Job job, int other_commands = 0) {
  std::vector<std::string> choices;
  for (const JobField& field : PlannedFields(job, other_commands)) {
    const std::string value = FormatField(field);
    if (value == "0" || value == "false" || value == field.unprinted) continue;
    if (field.resume == JobField::Resume::kWithSamePipeline && !job.pipelined()) continue;
    choices.push_back(fmt::format("{}{}", field.name, value == "true" ? "" : " " + value));
  }
  return choices;
}

std::string PlanCommand(const ModelJob& job, const PlanSubject& subject) {
  return fmt::format("weft plan --model {} --{} --cluster {}", ShellWord(subject.model),
                     fmt::join(Choices(job), " --"), ShellWord(subject.cluster_argument));
}

std::string RunCommand(const ModelJob& job, const PlanSubject& subject) {
  const int command = job.inference ? JobField::kGenerate : JobField::kTrain;
  const char* prompts = job.options.batch > 1 ? "--prompts FILE" : "--prompt TEXT";
  return fmt::format("weft {} --model {} --{} {}", job.inference ? "generate" : "train",
                     ShellWord(subject.needs_folder ? "FOLDER" : subject.model),
                     fmt::join(Choices(job, command), " --"),
                     job.inference ? prompts : "--data FILE --steps N");
}

void AddFields(Job job, Json& json) {
  for (const JobField& field : PlannedFields(job)) {
    const std::string key = absl::StrReplaceAll(field.name, {{"-", "_"}});
    const auto add = [&]<typename T>(const T* value) {
      if constexpr (std::is_arithmetic_v<T>) {
        json.Set(key, *value);
      } else {
        json.Set(key, FormatField(field));
      }
    };
    std::visit(add, field.value);
  }
}

double TokensPerSecond(const JobPlan& plan) {
  const ModelJob& job = plan.job;
  const int64_t tokens =
      job.options.batch * (job.inference ? job.new_tokens : job.options.sequence);
  return static_cast<double>(tokens) / plan.step_seconds;
}

int64_t SpareBytes(const JobPlan& plan, const PlanSubject& subject) {
  return subject.cluster.memory_bytes - plan.Fullest().memory.peak;
}

Json AxesJson(const std::string& axes) {
  return std::vector<std::string>(absl::StrSplit(axes, ',', absl::SkipEmpty()));
}

Json MemoryJson(const internal::MemoryUse& memory) {
  return Json::Object()
      .Set("weights", memory.weights)
      .Set("gradients", memory.gradients)
      .Set("optimizer", memory.optimizer)
      .Set("activations", memory.activations);
}

Json TrafficJson(const std::vector<internal::TrafficTotal>& totals) {
  Json list = Json::Array();
  for (const auto& [collective, axes, count, bytes, seconds] : totals) {
    list.Push(Json::Object()
                  .Set("collective", collective)
                  .Set("axes", AxesJson(axes))
                  .Set("count", count)
                  .Set("bytes", bytes)
                  .Set("seconds", seconds));
  }
  return list;
}

Json KernelsJson(const RankSummary& rank) {
  Json list = Json::Array();
  for (const auto& [name, body, count, bytes, flops, seconds] : rank.kernels) {
    list.Push(Json::Object()
                  .Set("name", name)
                  .Set("body", format_as(body))
                  .Set("count", count)
                  .Set("flops", flops)
                  .Set("bytes", bytes)
                  .Set("seconds", seconds));
  }
  return list;
}

// Lists the kernels that take the most time.
Rows KernelRows(const RankSummary& rank) {
  constexpr size_t kShown = 6;
  Rows rows = {
      {fmt::format("kernel on rank {}", rank.rank), "body on a GPU", "count", "est. time"}};
  for (const internal::KernelTotal& total : rank.kernels) {
    if (rows.size() > kShown) break;
    rows.push_back({total.name, std::string(format_as(total.body)), std::to_string(total.count),
                    FormatSeconds(total.seconds)});
  }
  return rows;
}

Json TensorsJson(const JobPlan& plan) {
  const DeviceMesh& mesh = plan.job.mesh;
  const std::optional<int> pp = mesh.FindAxis(format_as(AxisRole::kPipeline));
  Json list = Json::Array();
  for (const auto& [name, spec] : plan.tensors) {
    Json axes = Json::Array();
    for (const MeshAxis& axis : spec.mesh().axes()) axes.Push(axis.name);
    const int first = spec.mesh().ranks()[0];
    list.Push(Json::Object()
                  .Set("name", name)
                  .Set("shape", spec.shape())
                  .Set("placements", ToString(spec.placements()))
                  .Set("axes", std::move(axes))
                  .Set("local_shape", spec.BoxOf(first).shape)
                  .Set(format_as(AxisRole::kPipeline), pp ? mesh.CoordinateOf(first)[*pp] : 0));
  }
  return list;
}

void AddRanks(const JobPlan& plan, Json& json) {
  Json ranks = Json::Array(), reshards = Json::Array(), idle = Json::Array();
  for (const RankSummary& rank : plan.ranks) {
    ranks.Push(Json::Object()
                   .Set("rank", rank.rank)
                   .Set("peak_bytes", rank.memory.peak)
                   .Set("memory", MemoryJson(rank.memory))
                   .Set("compute_seconds", rank.compute_seconds)
                   .Set("traffic_seconds", rank.traffic_seconds)
                   .Set("idle_seconds", rank.idle_seconds)
                   .Set("collectives", TrafficJson(rank.traffic)));
    for (const auto& [module, description, count] : rank.reshards) {
      reshards.Push(Json::Object()
                        .Set("rank", rank.rank)
                        .Set("module", module)
                        .Set("description", description)
                        .Set("count", count));
    }
  }
  for (const internal::IdleSplit& split : plan.idle_splits) {
    idle.Push(Json::Object()
                  .Set("what", split.what)
                  .Set("axes", AxesJson(split.axes))
                  .Set("size", split.size)
                  .Set("idle", split.idle)
                  .Set("of", split.ranks));
  }
  json.Set("ranks", ranks).Set("implicit_reshards", reshards).Set("idle_ranks", idle);
}

Rows TensorRows(const JobPlan& plan) {
  Rows rows = {{"parameter", "shape", "placements", "largest shard"}};
  for (const auto& [name, spec] : DistinctTensors(plan)) {
    std::string placements;
    for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
      placements += fmt::format("{}{}:{}", axis == 0 ? "" : " ", spec.mesh().axes()[axis].name,
                                spec.placement(axis));
    }
    rows.push_back({name, fmt::format("{}", spec.shape()),
                    placements.empty() ? "whole" : placements,
                    fmt::format("{}", spec.BoxOf(spec.mesh().ranks()[0]).shape)});
  }
  return rows;
}

std::string TimeText(const JobPlan& plan) {
  const ModelJob& job = plan.job;
  const bool one_prompt = job.inference && job.options.batch == 1;
  std::string times = FormatSeconds(job.inference ? plan.PromptSeconds() : plan.step_seconds);
  times += !job.inference ? " a step" : one_prompt ? " for the prompt" : " for the prompts";
  if (job.inference && job.new_tokens > 1) {
    times += fmt::format(", then {} a token", FormatSeconds(plan.SecondsPerToken()));
  }
  if (!one_prompt) times += fmt::format(", {:.0f} tokens/s", TokensPerSecond(plan));
  return fmt::format("Estimated time: {}; utilisation {}, bubble {}\n", times,
                     Percent(plan.utilisation), Percent(plan.Bubble()));
}

std::string IdleText(const internal::IdleSplit& split) {
  return fmt::format("Idle ranks: splitting {} ({}) over {} leaves {} of {} empty.", split.what,
                     split.size, split.axes, split.idle, split.ranks);
}

}  // namespace

std::string DescribeJob(const ModelJob& job) {
  return fmt::format("{} with {}", job.inference ? "Generating" : "Training",
                     fmt::join(Choices(job), ", "));
}

std::string WithCommas(int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string Percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::vector<internal::PlacedParameter> DistinctTensors(const JobPlan& plan) {
  constexpr std::string_view kFirst = "blocks.0.";
  std::vector<internal::PlacedParameter> tensors;
  for (const auto& [name, spec] : plan.tensors) {
    if (name.starts_with(kFirst))
      tensors.push_back({"blocks.*." + name.substr(kFirst.size()), spec});
    if (!name.starts_with("blocks.")) tensors.push_back({name, spec});
  }
  return tensors;
}

Rows MemoryRows(const JobPlan& plan) {
  Rows rows = {{"rank", "weights", "gradients", "optimizer", "activations", "peak", "est. compute",
                "est. traffic", "est. idle"}};
  for (const RankSummary& rank : plan.ranks) {
    const internal::MemoryUse& memory = rank.memory;
    rows.push_back({std::to_string(rank.rank), Bytes(memory.weights), Bytes(memory.gradients),
                    Bytes(memory.optimizer), Bytes(memory.activations), Bytes(memory.peak),
                    FormatSeconds(rank.compute_seconds), FormatSeconds(rank.traffic_seconds),
                    FormatSeconds(rank.idle_seconds)});
  }
  return rows;
}

Rows TrafficRows(const JobPlan& plan) {
  Rows rows = {{"axes", "collective", "count", "received by a rank", "est. time"}};
  for (const auto& [collective, axes, count, bytes, seconds] : plan.Traffic()) {
    rows.push_back({axes, collective, std::to_string(count), Bytes(bytes), FormatSeconds(seconds)});
  }
  return rows;
}

std::vector<std::string> Findings(const JobPlan& plan) {
  std::vector<std::string> findings;
  findings.reserve(plan.idle_splits.size() + 1);
  for (const internal::IdleSplit& split : plan.idle_splits) findings.push_back(IdleText(split));
  const size_t before = findings.size();
  for (const RankSummary& rank : plan.ranks) {
    for (const auto& [module, description, count] : rank.reshards) {
      findings.push_back(fmt::format("Implicit reshard in {} on rank {}, {} times: {}.", module,
                                     rank.rank, count, description));
    }
  }
  if (findings.size() == before) findings.emplace_back("No implicit reshards.");
  return findings;
}

std::string PlanText(const JobPlan& plan, const PlanSubject& subject) {
  std::string text = fmt::format("{} ({} parameters) on {}: {} x {}\n{}\n\n", subject.model,
                                 WithCommas(plan.parameters), plan.job.mesh, plan.job.mesh.size(),
                                 subject.cluster.name, DescribeJob(plan.job));
  text += FormatTable(TensorRows(plan)) + "\n" + FormatTable(MemoryRows(plan)) + "\n";
  text += FormatTable(KernelRows(plan.Busiest())) + "\n";
  const Rows traffic = TrafficRows(plan);
  text += traffic.size() > 1 ? FormatTable(traffic) + "\n" : "No traffic.\n";
  for (const std::string& finding : Findings(plan)) text += finding + "\n";
  text += fmt::format("Memory: {} of {} on rank {}: {} {}\n", Bytes(plan.Fullest().memory.peak),
                      Bytes(subject.cluster.memory_bytes), plan.Fullest().rank,
                      plan.fits ? "fits, and leaves" : "does not fit, by",
                      Bytes(std::abs(SpareBytes(plan, subject))));
  return text + TimeText(plan);
}

Json PlanJson(const JobPlan& plan, const PlanSubject& subject) {
  const ModelJob& job = plan.job;
  Json json = Json::Object();
  AddFields(job, json);
  json.Set("parameters", plan.parameters)
      .Set("peak_bytes", plan.Fullest().memory.peak)
      .Set("fits", plan.fits)
      .Set("spare_bytes", SpareBytes(plan, subject))
      .Set("memory", MemoryJson(plan.Fullest().memory))
      .Set("times_are_estimates", true)
      .Set("step_seconds", plan.step_seconds)
      .Set("tokens_per_second", TokensPerSecond(plan))
      .Set("utilisation", plan.utilisation)
      .Set("bubble", plan.Bubble())
      .Set("cluster", subject.cluster.name);
  if (job.inference) {
    json.Set("prefill_seconds", plan.PromptSeconds())
        .Set("decode_seconds_per_token", plan.SecondsPerToken());
  }
  json.Set("command", PlanCommand(job, subject))
      .Set("run_command", RunCommand(job, subject))
      .Set("collectives", TrafficJson(plan.Traffic()))
      .Set("kernels", KernelsJson(plan.Busiest()));
  AddRanks(plan, json);
  return std::move(json).Set("tensors", TensorsJson(plan));
}

std::string SearchText(const internal::SearchResult& result, const PlanSubject& subject) {
  const std::string heading =
      fmt::format("{} on {}: {} candidates, of which {} had a full dry run\n\n", subject.model,
                  subject.cluster.name, result.considered, result.dry_runs);
  if (const std::optional<JobPlan>& closest = result.closest) {
    return fmt::format("{}Nothing fits in {}. The closest needs {}, which is {} too much:\n  {}\n",
                       heading, Bytes(subject.cluster.memory_bytes),
                       Bytes(closest->Fullest().memory.peak), Bytes(-SpareBytes(*closest, subject)),
                       PlanCommand(closest->job, subject));
  }
  Rows rows = {{"mesh", "schedule", "microbatches", "recompute", "peak", "est. step",
                "est. utilisation", "est. bubble"}};
  for (const JobPlan& plan : result.best) {
    const ModelJob& job = plan.job;
    rows.push_back(
        {format_as(job.mesh),
         std::string(job.pipelined() && !job.inference ? format_as(job.options.schedule) : "-"),
         std::to_string(job.Microbatches()), job.options.recompute ? "yes" : "no",
         Bytes(plan.Fullest().memory.peak), FormatSeconds(plan.step_seconds),
         Percent(plan.utilisation), Percent(plan.Bubble())});
  }
  std::string idle;
  for (const JobPlan& plan : result.best) {
    for (const internal::IdleSplit& split : plan.idle_splits) {
      const std::string line = fmt::format("{}: {}\n", plan.job.mesh, IdleText(split));
      if (idle.find(line) == std::string::npos) idle += line;
    }
  }
  const ModelJob& best = result.best.front().job;
  return fmt::format(
      "{}{}\n{}No candidate has cp or ep. Times are estimates. To see the best, and to run it:\n  "
      "{}\n  {}\n",
      heading, FormatTable(rows), idle, PlanCommand(best, subject), RunCommand(best, subject));
}

Json SearchJson(const internal::SearchResult& result, const PlanSubject& subject) {
  Json candidates = Json::Array();
  for (const JobPlan& plan : result.best) candidates.Push(PlanJson(plan, subject));
  return Json::Object()
      .Set("considered", result.considered)
      .Set("dry_runs", result.dry_runs)
      .Set("candidates", std::move(candidates))
      .Set("closest", result.closest ? PlanJson(*result.closest, subject) : Json());
}

}  // namespace weft::cli
