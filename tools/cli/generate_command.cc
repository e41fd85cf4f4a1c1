#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/models/generate.h"
#include "weft/models/generation_config.h"
#include "weft/models/hub/model_files.h"
#include "weft/models/tokenizer/tokenizer.h"
#include "weft/models/weight_files.h"
#include "weft/models/weights_identity.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/job_flags.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/cli/standard_streams.h"

namespace weft::cli {
namespace {

using internal::Json;
using Clock = std::chrono::steady_clock;

struct Flags {
  std::string model, prompt, logits_path;
  Job job = {.inference = true};
  GenerateOptions options;
  bool ignore_end = false, ignore_generation_config = false, json = false;
  bool chose_sampling = false, chose_dtype = false;
  RunOptions run;
};

int64_t PeakResidentBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} * 1024;
}

// Turns ids into text as they come, and times them.
class Transcript {
 public:
  Transcript(const Tokenizer& tokenizer, const Flags& flags) : decoder_(tokenizer), flags_(flags) {}

  void Start(DeviceKind device) {
    device_ = device;
    Show(flags_.prompt);
    started_ = first_ = last_ = Clock::now();
  }

  void Add(int64_t id) {
    last_ = Clock::now();
    if (ids_.empty()) first_ = last_;
    ids_.push_back(id);
    ended_ = std::ranges::count(flags_.options.end_tokens, id) != 0;
    if (!ended_) Write(decoder_.Push(id));
  }

  void Finish(const std::vector<int64_t>& prompt) {
    Write(decoder_.Finish());
    Show("\n");
    const double prefill = Milliseconds(first_ - started_);
    const double decode =
        ids_.size() < 2 ? 0 : Milliseconds(last_ - first_) / static_cast<double>(ids_.size() - 1);
    if (flags_.json) {
      Print(fmt::format("{}\n", Json::Object()
                                    .Set("prompt_ids", prompt)
                                    .Set("ids", ids_)
                                    .Set("text", text_)
                                    .Set("ended", ended_)
                                    .Set("device", format_as(device_))
                                    .Set("prefill_ms", prefill)
                                    .Set("decode_ms_per_token", decode)
                                    .Set("peak_resident_bytes", PeakResidentBytes())));
    } else if (ids_.size() > 1) {
      Note(fmt::format("{} tokens: the first in {:.1f} ms, then {:.1f} ms each", ids_.size(),
                       prefill, decode));
    }
  }

 private:
  static double Milliseconds(Clock::duration time) {
    return std::chrono::duration<double, std::milli>(time).count();
  }

  void Write(const std::string& text) {
    text_ += text;
    Show(text);
  }

  void Show(const std::string& text) const {
    if (!flags_.json) Print(text);
  }

  StreamingDecoder decoder_;
  const Flags& flags_;
  std::vector<int64_t> ids_;
  std::string text_;
  bool ended_ = false;
  DeviceKind device_ = DeviceKind::kCpu;
  Clock::time_point started_, first_, last_;
};

void NoteOnGeneration(std::string_view text) {
  if (IsPrintingProcess()) Note(text);
}

// Chat models list the tokens that end a turn in generation_config.json alone.
void ApplyGenerationConfig(internal::ModelFiles& files, Flags& flags) {
  const std::optional<std::string> own = files.Find("generation_config.json");
  const std::string path = own ? *own : files.Get("config.json");
  const internal::GenerationConfig settings(Json::Load(path));
  if (!flags.ignore_end) flags.options.end_tokens = settings.EndTokens();
  if (flags.ignore_generation_config) return;
  settings.CheckSupported(!flags.options.sampling.greedy());
  if (const std::string asked = settings.DescribeSampling();
      !asked.empty() && !flags.chose_sampling) {
    NoteOnGeneration(fmt::format(
        "{} has {}, but generation is greedy unless --temperature, --top-k or --top-p is given",
        path, asked));
  }
}

// Collective. Only rank 0 gathers them, and only its process has a `file`.
void WriteLogits(const DTensor& logits, internal::SafetensorsWriter* file) {
  const DTensor whole = logits.Redistribute(DeviceMesh({{"writer", 1}}), {Replicate()});
  if (!whole.has_local()) return;
  const std::vector<float> values = whole.local().ToVector<float>();
  file->Append("logits", values.data(), std::ssize(values) * SizeOf(DType::kF32));
}

void RunGenerate(Flags& flags) {
  const Job& job = flags.job;
  flags.options.tokens = job.new_tokens;
  flags.run.set_seed(job.seed);
  flags.options.sampling.Check();
  if (flags.prompt.empty()) Fail("the prompt is empty: give --prompt some text to continue");

  // Whatever can be wrong with the input is found before the weights are fetched or a rank starts.
  internal::ModelFiles files(flags.model);
  ModelConfig config = ModelConfig::Load(files.Get("config.json"));
  const std::string tokenizer_path = files.Get("tokenizer.json");
  const Tokenizer tokenizer = Tokenizer::FromJson(
      internal::ReadFile(tokenizer_path, internal::kMaxJsonBytes), tokenizer_path,
      [&](const std::string& name) { return files.FindText(name); });
  const std::vector<int64_t> prompt = tokenizer.Encode(flags.prompt);
  ApplyGenerationConfig(files, flags);
  CheckGeneration(config, prompt, flags.options);
  CheckPlacement(job, config);
  const std::string weights = files.WeightsFolder(config.weights_file);
  const bool tied = config.tied_head;
  config = ConfigForWeights(config, weights);
  LanguageModel(config).CheckWeights(weights);
  if (config.tied_head != tied) NoteOnGeneration(internal::kUntiedHeadNote);
  if (const std::optional<std::string> warning =
          tokenizer.RepeatedBosWarning(prompt, "the prompt")) {
    NoteOnGeneration(*warning);
  }

  flags.run.CheckOutputs({{"--logits", flags.logits_path}},
                         {{"--model", flags.model}, {"--model", weights}});
  std::unique_ptr<internal::SafetensorsWriter> logits_file;
  if (!flags.logits_path.empty() && IsPrintingProcess()) {
    logits_file = std::make_unique<internal::SafetensorsWriter>(
        flags.logits_path, std::vector<internal::SafetensorsWriter::Declaration>{
                               {"logits", DType::kF32, {std::ssize(prompt), config.vocabulary}}});
  }

  Transcript transcript(tokenizer, flags);
  const auto generate = [&](World& world) {
    LanguageModel model(config);
    Job placed = job;
    // A CPU is quickest in f32, and a GPU in the 16 bits that most weights come in.
    if (!flags.chose_dtype && world.default_device() == DeviceKind::kCuda) {
      placed.options.dtype = config.dtype.value_or(job.options.dtype);
    }
    BuildStages(world, placed, model, model.Recipe());
    model.LoadWeights(weights);

    GenerateOptions options = flags.options;
    if (!flags.logits_path.empty()) {
      options.on_prompt_logits = [&](const DTensor& all) { WriteLogits(all, logits_file.get()); };
    }
    world.Verify();  // Also waits until every rank has loaded, which the timings leave out.
    if (world.rank() == 0) {
      transcript.Start(world.default_device());
      options.on_token = [&](int64_t id) { transcript.Add(id); };
    }
    Generate(model, job.mesh, prompt, options);
    world.Verify();
  };
  flags.run.Run(job.mesh, generate, [&](Facts& facts) {
    facts.erase("--model");
    if (!flags.chose_dtype) facts["--dtype"] = "the default";
    facts["--logits"] = Presence(flags.logits_path);
    facts["the model's config"] = Contents(config.json);
    facts["the ids of --prompt"] = Contents(Json(prompt).Dump());
    facts["the list of end tokens"] = Json(flags.options.end_tokens).Dump();
    facts["the weights of --model"] =
        internal::WeightsIdentity(internal::SafetensorsFolder(weights, config.weights_file));
  });
  if (logits_file != nullptr) logits_file->Commit();
  if (IsPrintingProcess()) transcript.Finish(prompt);
}

}  // namespace

void AddGenerateCommand(Command weft) {
  Command command = weft.Subcommand(
      "generate", "Continue a text with GPT-2 or Llama, split over a mesh",
      "weft generate --model distilbert/distilgpt2 --mesh tp=2 --prompt \"Once upon a time\"");
  const auto flags = std::make_shared<Flags>();
  Sampling& sampling = flags->options.sampling;
  command.Required("--model", flags->model, "A hub name, or a folder in Hugging Face's layout")
      .Required("--prompt", flags->prompt, "The text to continue");
  AddJobFlags(command, flags->job, JobField::kGenerate);
  command
      .Option("--temperature", sampling.temperature,
              "Sample at this temperature; by default 0 (greedy), or 1 with --top-k or --top-p")
      .Option("--top-k", sampling.top_k, "Sample among this many likeliest tokens")
      .Option("--top-p", sampling.top_p, "Sample among the likeliest tokens that hold this share")
      .Option("--ignore-eos", flags->ignore_end, "Go on past an end-of-text token")
      .Option("--ignore-generation-config", flags->ignore_generation_config,
              "Use only the end tokens of the model's generation settings")
      .Option("--logits", flags->logits_path, "Save the prompt's logits to this safetensors file")
      .Option("--json", flags->json, "Print the ids, the text and the timings as JSON");
  flags->run.AddLaunchFlagsTo(command);
  command.Action([command, flags] {
    CheckJobFlags(command, flags->job);
    flags->chose_dtype = command.Given("--dtype");
    flags->chose_sampling =
        command.Given("--temperature") || command.Given("--top-k") || command.Given("--top-p");
    if (flags->chose_sampling && !command.Given("--temperature")) {
      flags->options.sampling.temperature = 1;
    }
    RunGenerate(*flags);
  });
}

}  // namespace weft::cli
