#include <absl/strings/str_split.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "weft/base/text.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/run_command.h"

namespace weft {
namespace {

using Catch::Matchers::ContainsSubstring;
using internal::Json;

// A line that starts with "weft", and then words that may hold spaces.
testing::CommandResult Run(const std::string& line, const std::vector<std::string>& more = {}) {
  std::vector<std::string> words = absl::StrSplit("tools/" + line, ' ');
  words.insert(words.end(), more.begin(), more.end());
  return testing::RunCommand(words);
}

std::string Output(const std::string& line, const std::vector<std::string>& more = {}) {
  const testing::CommandResult result = Run(line, more);
  INFO(result.err);
  REQUIRE(result.status == 0);
  return result.out;
}

Json RunJson(const std::string& line) { return Json::Parse(Output(line + " --json"), "stdout"); }

TEST_CASE("an exact job is planned with its own kernels, and gets only advice that it can take") {
  const std::string job =
      "weft plan --model llama3-8b --mesh fsdp=4,tp=2 --batch 16 --seq 4096 --exact";
  std::set<std::string> kernels;
  const Json plan = RunJson(job);
  for (const Json& kernel : plan["kernels"].items()) kernels.insert(kernel["name"].AsString());
  CHECK(kernels.contains("exact_matmul"));
  CHECK(!kernels.contains("matmul"));
  CHECK_THAT(Output(job),
             !ContainsSubstring("--reduce-dtype") && !ContainsSubstring("--microbatches"));
}

TEST_CASE("nearly all of a bf16 Llama's arithmetic is in NVIDIA's libraries") {
  const auto flops_by_body = [](const std::string& flags) {
    std::map<std::string, double> shares;
    double total = 0;
    const Json plan = RunJson("weft plan --model llama3-8b --seq 8192 " + flags);
    for (const Json& kernel : plan["kernels"].items()) {
      shares[kernel["body"].AsString()] += kernel["flops"].AsDouble();
      total += kernel["flops"].AsDouble();
    }
    for (auto& [body, share] : shares) share /= total;
    return shares;
  };
  for (const char* flags : {"--mesh fsdp=8", "--mesh pp=2,tp=4", "--mesh tp=2 --inference"}) {
    auto shares = flops_by_body(flags);
    CHECK(shares["cublaslt"] + shares["cudnn"] > 0.99);
    CHECK(shares["cudnn"] > 0.05);
  }
  CHECK(flops_by_body("--mesh fsdp=8 --dropout 0.1")["cudnn"] == 0);
  CHECK(flops_by_body("--mesh tp=2 --inference")["cuda"] > 0);
}

TEST_CASE("sums travel as f32, or in half the bytes with --reduce-dtype bf16") {
  const auto summed_bytes = [](const std::string& flags) {
    std::map<std::string, double> bytes;
    const Json plan = RunJson(
        "weft plan --model llama3-8b --mesh dp=2,fsdp=2,tp=2 --batch 12 --microbatches 3" + flags);
    for (const Json& total : plan["collectives"].items()) {
      if (total["collective"].AsString() == "all_gather" || total["axes"].size() != 1) continue;
      bytes[total["axes"][0].AsString()] += total["bytes"].AsDouble();
    }
    return bytes;
  };
  auto wide = summed_bytes(""), narrow = summed_bytes(" --reduce-dtype bf16");
  // For each microbatch, 32 blocks sum four activations, and the embedding and the head one each.
  CHECK(std::abs(wide["tp"] / (3.0 * 130 * 2048 * 4096 * 4) - 1) < 1e-3);
  for (const char* axis : {"dp", "fsdp", "tp"})
    CHECK(std::abs(narrow[axis] / wide[axis] - 0.5) < 1e-3);
  CHECK_THAT(Run("weft plan --model gpt2 --dtype f32 --reduce-dtype bf16").err,
             ContainsSubstring("--reduce-dtype must be f32, or bf16 with --dtype bf16"));
}

TEST_CASE("plan's traffic is what the trace of weft train shows") {
  const std::string job =
      " --model tests/data/tiny_llama --mesh fsdp=2,tp=2 --batch 4 --seq 8 --dtype f32";
  const std::string path = testing::ScratchFolder() / "trace.json";
  Output("weft train" + job + " --data tests/data/training_text/text.txt --steps 1 --device cpu",
         {"--trace", path});
  const Json trace = Json::Load(path);
  std::set<std::string> spans;
  int64_t count = 0, bytes = 0;
  for (const Json& event : trace["traceEvents"].items()) {
    if (event.Get<int>("pid") != 0) continue;
    const auto category = event.Get<std::string>("cat", "");
    if (category == "span") spans.insert(event["name"].AsString());
    if (category != "collective" || event["args"]["axes"].AsString().empty()) continue;
    ++count;
    bytes += event["args"]["bytes"].AsInt();
  }
  CHECK(spans.contains("blocks.3.mlp.down"));
  CHECK(count > 0);

  const Json plan = RunJson("weft plan" + job);
  for (const Json& total : plan["collectives"].items()) {
    count -= total["count"].AsInt();
    bytes -= total["bytes"].AsInt();
  }
  CHECK(count == 0);
  CHECK(bytes == 0);
  CHECK(plan["fits"].AsBool());
  CHECK(plan["tensors"][0]["shape"].AsDims() == Dims{331, 36});
}

TEST_CASE("each candidate's command gives that candidate") {
  const auto* extra = GENERATE("", " --inference --tokens 3");
  const Json found = RunJson(
      std::string("weft plan --model tests/data/tiny_llama --search --devices 2 --top 2") + extra);
  REQUIRE(found["candidates"].size() == 2);
  for (const Json& candidate : found["candidates"].items()) {
    // A plan of its own also tries changes, which a search has done already.
    CHECK(RunJson(candidate["command"].AsString())
              .Set("advice", candidate["advice"])
              .Set("advised_command", nullptr) == candidate);
  }
}

TEST_CASE("a user's names stay text in the page and in commands") {
  const auto folder = testing::ScratchFolder();
  const std::string model = folder / "<b>it's.json", cluster = folder / "cluster.json";
  const std::string config = internal::ReadText("tests/data/tiny_llama/config.json", 1 << 20);
  internal::WriteFile(model, "\xEF\xBB\xBF" + config);
  const Json h100 = Json::Parse(Output("weft cluster show h100"), "stdout");
  internal::WriteFile(cluster, Json(h100).Set("name", "<script>").Dump());
  const std::string out =
      Output("weft plan --mesh pp=2,tp=2 --json",
             {"--model", model, "--cluster", cluster, "--html", folder / "plan.html"});
  CHECK_THAT(Json::Parse(out, "stdout")["command"].AsString(),
             ContainsSubstring(R"(<b>it'\''s.json' --mesh)"));
  const std::string page = internal::ReadText(folder / "plan.html", 1 << 20);
  CHECK_THAT(page, ContainsSubstring("&lt;script&gt;") && !ContainsSubstring("<script") &&
                       !ContainsSubstring("<b>it") && !ContainsSubstring("http"));
}

TEST_CASE("the text says what is estimated, what is idle and what does not fit") {
  CHECK_THAT(Output("weft plan --model gpt2 --mesh tp=8 --batch 4096"),
             ContainsSubstring("124,439,808") && ContainsSubstring("Estimated time") &&
                 ContainsSubstring("leaves 2 of 8 empty") && ContainsSubstring("does not fit"));
}

TEST_CASE("every estimate has a range, which is wider where nothing was measured") {
  const auto width = [](const std::string& flags, std::initializer_list<std::string> keys) {
    const Json plan = RunJson("weft plan --model tests/data/tiny_llama " + flags);
    for (const std::string& key : keys) {
      CHECK(plan[key + "_range"][0].AsDouble() < plan[key].AsDouble());
      CHECK(plan[key + "_range"][1].AsDouble() > plan[key].AsDouble());
    }
    return plan["step_seconds_range"][1].AsDouble() / plan["step_seconds"].AsDouble();
  };
  const double measured =
      width("--cluster h100", {"step_seconds", "tokens_per_second", "utilisation"});
  CHECK(width("--cluster b200", {"step_seconds"}) > 1.1 * measured);
  CHECK(width("--dtype f32", {"step_seconds"}) > 1.1 * measured);
  CHECK(width("--inference", {"prefill_seconds", "decode_seconds_per_token"}) > 1.1 * measured);
  CHECK_THAT(Output("weft plan --model gpt2 --cluster h200"), ContainsSubstring("not calibrated"));
}

TEST_CASE("a plan ends with the flag that cuts its largest cost, and that flag does") {
  const auto [flags, advised] = GENERATE(
      table<std::string, std::string>({{"--mesh dp=8", "fsdp="},
                                       {"--mesh fsdp=8 --recompute", "Drop --recompute"},
                                       {"--mesh fsdp=8 --dtype f32", "--dtype bf16"},
                                       {"--mesh fsdp=8 --seq 8192 --dropout 0.1", "Drop --dropout"},
                                       {"--mesh tp=8,fsdp=8 --batch 16 --seq 8192", ",tp="},
                                       {"--mesh pp=4 --batch 16 --microbatches 4", "--schedule"}}));
  CAPTURE(flags);
  const std::string command = "weft plan --model llama3-8b " + flags, text = Output(command);
  CHECK_THAT(text.substr(text.rfind("What to change")), ContainsSubstring(advised));
  const Json before = RunJson(command), after = RunJson(before["advised_command"].AsString());
  CHECK(after["fits"].AsBool());
  if (before["fits"].AsBool())
    CHECK(after["step_seconds"].AsDouble() < 0.95 * before["step_seconds"].AsDouble());
}

TEST_CASE("advice for a job that does not fit names one that does, with that job's own figures") {
  const std::string command =
      "weft plan --model " +
      std::string(GENERATE("gpt2 --batch 512", "llama3-8b --mesh fsdp=8 --seq 8192 --batch 128",
                           "qwen3-32b --mesh dp=2,fsdp=32,tp=2 --seq 4096 --shard optimizer"));
  CAPTURE(command);
  const Json before = RunJson(command), after = RunJson(before["advised_command"].AsString());
  CHECK(!before["fits"].AsBool());
  CHECK(after["fits"].AsBool());
  const std::string figures = internal::FormatSeconds(after["step_seconds"].AsDouble()) + " (";
  CHECK_THAT(before["advice"]["change"].AsString(), ContainsSubstring(figures));
}

TEST_CASE("the costs of a pipeline add up to its step") {
  const Json plan = RunJson("weft plan --model llama3-8b --mesh pp=8 --seq 4096");
  double seconds = 0;
  for (const Json& cost : plan["costs"].items()) seconds += cost["seconds"].AsDouble();
  CHECK(std::abs(seconds / plan["step_seconds"].AsDouble() - 1) < 0.01);
}

TEST_CASE("a search for generation points out idle ranks, and names no file as the model to run") {
  CHECK_THAT(Output("weft plan --model tests/data/tiny_llama/config.json --search --devices 2 "
                    "--inference --tokens 2"),
             ContainsSubstring("dp=2: Idle ranks: splitting the prompts") &&
                 ContainsSubstring("weft generate --model FOLDER"));
}

TEST_CASE("one new token has no time for later ones") {
  CHECK_THAT(Output("weft plan --model tests/data/tiny_llama --inference --tokens 1"),
             ContainsSubstring("for the prompt; utilisation"));
}

TEST_CASE("a number with leading zeros is decimal") {
  CHECK(RunJson("weft plan --model tests/data/tiny_llama --seq 0100")["seq"].AsInt() == 100);
}

TEST_CASE("output that cannot be written fails the command") {
  const testing::CommandResult result =
      testing::RunCommand({"/bin/sh", "-c", "tools/weft cluster show h100 >/dev/full"});
  CHECK(result.status == 1);
  CHECK_THAT(result.err, ContainsSubstring("standard output"));
}

TEST_CASE("a deep pipeline over a million ranks is refused with the limit") {
  const testing::CommandResult result =
      Run("weft plan --model llama3-405b --mesh pp=128,fsdp=1024,tp=8 --microbatches 512");
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("pp=128 has at most 131072 ranks, not 1048576"));
}

TEST_CASE("a misspelt preset is answered with the presets") {
  const testing::CommandResult result =
      testing::RunCommand({"tools/weft", "plan", "--model", "llama3-7b"}, {"HF_HUB_OFFLINE=1"});
  CHECK(result.status != 0);
  CHECK_THAT(result.err, ContainsSubstring("llama3-70b"));
}

TEST_CASE("plan refuses bad input with its cause") {
  const auto [flags, cause] = GENERATE(table<std::string, std::string>({
      {"--mesh sp=2", "\"sp\""},
      {"--mesh pp=15", "15 stages"},
      {"--seq 2000", "1024"},
      {"--batch 0", "batch"},
      {"--cluster tpu", "tpu"},
      {"--dtype i32", "i32"},
      {"--search", "--devices"},
      {"--search --devices 0", "devices"},
      {"--search --devices 2 --mesh tp=2", "--mesh"},
      {"--search --devices 2 --schedule zbv --stages-per-rank 3", "3"},
      {"--inference --recompute", "--recompute"},
      {"--inference --batch 0", "1 to 262144 prompts"},
      {"--html no/such/folder/plan.html", "no/such/folder"},
      {"--html out --trace out", "same file"},
  }));
  const testing::CommandResult result = Run("weft plan --model gpt2 " + flags);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  CHECK_THAT(result.err, ContainsSubstring(cause));
}

}  // namespace
}  // namespace weft
