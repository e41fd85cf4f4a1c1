#include <fmt/ranges.h>

#include <memory>
#include <optional>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/models/generate.h"
#include "weft/models/generation/generation_loop.h"
#include "weft/models/generation_config.h"
#include "weft/models/hub/model_files.h"
#include "weft/models/tokenizer/tokenizer.h"
#include "weft/models/weight_files.h"
#include "weft/models/weights_identity.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/job_flags.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/tools/cli/transcript.h"

namespace weft::cli {
namespace {

using internal::Json;

struct Flags {
  std::string model, prompt, prompts_path, chat_format, logits_path;
  Job job = {.options = {.batch = BatchOptions().rows}, .inference = true};
  GenerateOptions options;
  bool ignore_end = false, ignore_generation_config = false, json = false;
  bool chose_sampling = false, chose_penalty = false, chose_dtype = false;
  RunOptions run;
};

void NoteOnGeneration(std::string_view text) {
  if (IsPrintingProcess()) Note(text);
}

// Chat models list the tokens that end a turn in generation_config.json alone.
void ApplyGenerationConfig(ModelFiles& files, Flags& flags) {
  const std::optional<std::string> own = files.Find("generation_config.json");
  const std::string path = own ? *own : files.Get("config.json");
  const internal::GenerationConfig settings(Json::Load(path));
  if (!flags.ignore_end) flags.options.end_tokens = settings.EndTokens();
  if (flags.ignore_generation_config) return;
  if (!flags.chose_penalty)
    flags.options.sampling.repetition_penalty = settings.RepetitionPenalty();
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

void CheckFlags(const Flags& flags) {
  flags.options.sampling.Check();
  if (flags.job.options.batch < 1)
    Fail("--batch must be 1 or more, not {}", flags.job.options.batch);
  if (flags.job.new_tokens < 0) Fail("--tokens cannot be negative: {}", flags.job.new_tokens);
  if (flags.prompt.empty() == flags.prompts_path.empty()) {
    Fail("give either --prompt with a text to continue, or --prompts with a file of them");
  }
  if (!flags.logits_path.empty() && flags.prompt.empty()) {
    Fail("--logits saves those of one prompt, so it needs --prompt and not --prompts");
  }
  if (!flags.chat_format.empty() && !IsJsonLines(flags.prompts_path)) {
    Fail("--chat-format lays out the messages of a .jsonl file, which --prompts must name");
  }
}

std::vector<Prompt> GetPrompts(const Flags& flags, ModelFiles& files, const Tokenizer& tokenizer,
                               const ModelConfig& config) {
  const auto check = [&](const std::vector<int64_t>& ids) {
    CheckGeneration(config, ids, flags.options);
  };
  if (flags.prompts_path.empty()) {
    const Prompt only = {1, flags.prompt, tokenizer.Encode(flags.prompt)};
    check(only.ids);
    return {only};
  }
  const auto chat_format = [&] {
    return ChatFormat::ForModel(
        flags.chat_format, [&](const std::string& name) { return files.FindText(name); },
        flags.model);
  };
  return ReadPrompts(flags.prompts_path, tokenizer, chat_format, check);
}

// One warning is enough for a file.
void WarnOfRepeatedBos(const Flags& flags, const Tokenizer& tokenizer,
                       const std::vector<Prompt>& prompts) {
  for (const Prompt& prompt : prompts) {
    const std::string what =
        flags.prompt.empty() ? fmt::format("the prompt on line {}", prompt.line) : "the prompt";
    if (const std::optional<std::string> warning = tokenizer.RepeatedBosWarning(prompt.ids, what)) {
      return NoteOnGeneration(*warning);
    }
  }
}

void RunGenerate(Flags& flags) {
  const Job& job = flags.job;
  flags.options.tokens = job.new_tokens;
  flags.run.set_seed(job.seed);
  flags.run.set_exact(job.exact);
  CheckFlags(flags);

  // Whatever can be wrong with the input is found before the weights are fetched or a rank starts.
  ModelFiles files(flags.model);
  ModelConfig config = ModelConfig::Load(files.Get("config.json"));
  const std::string tokenizer_path = files.Get("tokenizer.json");
  const Tokenizer tokenizer = Tokenizer::FromJson(
      internal::ReadFile(tokenizer_path, internal::kMaxJsonBytes), tokenizer_path,
      [&](const std::string& name) { return files.FindText(name); });
  ApplyGenerationConfig(files, flags);
  const std::vector<Prompt> prompts = GetPrompts(flags, files, tokenizer, config);
  internal::Prompts ids;
  for (const Prompt& prompt : prompts) ids.emplace_back(prompt.ids);
  CheckPlacement(job, config);
  const std::string weights = files.WeightsFolder(config.weights_file);
  const bool tied = config.tied_head;
  config = ConfigForWeights(config, weights);
  LanguageModel(config).CheckWeights(weights);
  if (config.tied_head != tied) NoteOnGeneration(internal::kUntiedHeadNote);
  WarnOfRepeatedBos(flags, tokenizer, prompts);

  flags.run.CheckOutputs({{"--logits", flags.logits_path}}, {{"--model", flags.model},
                                                             {"--model", weights},
                                                             {"--prompts", flags.prompts_path},
                                                             {"--chat-format", flags.chat_format}});
  std::unique_ptr<internal::SafetensorsWriter> logits_file;
  if (!flags.logits_path.empty() && IsPrintingProcess()) {
    logits_file = std::make_unique<internal::SafetensorsWriter>(
        flags.logits_path, std::vector<internal::SafetensorsWriter::Declaration>{
                               {"logits", DType::kF32, {std::ssize(ids[0]), config.vocabulary}}});
  }

  Transcript transcript(tokenizer, prompts,
                        {flags.json, flags.prompt.empty(), flags.options.end_tokens});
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
    BatchOptions batch = {.rows = job.options.batch};
    world.Verify();  // Also waits until every rank has loaded, which the timings leave out.
    if (world.rank() == 0) {
      transcript.Start(world.default_device());
      batch.on_token = [&](const NewToken& token) { transcript.Add(token); };
      batch.on_finish = [&](int64_t prompt, const Completion& all) { transcript.Add(prompt, all); };
    }
    internal::RunGeneration(model, job.mesh, ids, options, batch);
    world.Verify();
  };
  flags.run.Run(job.mesh, generate, [&](Facts& facts) {
    for (const char* path : {"--model", "--prompts", "--chat-format"}) facts.erase(path);
    if (!flags.chose_dtype) facts["--dtype"] = "the default";
    facts["--logits"] = Presence(flags.logits_path);
    facts["the model's config"] = Contents(config.json);
    facts[flags.prompt.empty() ? "the ids of --prompts" : "the ids of --prompt"] =
        Contents(fmt::format("{}", ids));
    facts["the list of end tokens"] = Json(flags.options.end_tokens).Dump();
    facts["the weights of --model"] =
        internal::WeightsIdentity(internal::SafetensorsFolder(weights, config.weights_file));
  });
  if (logits_file != nullptr) logits_file->Commit();
  if (IsPrintingProcess()) transcript.Finish();
}

}  // namespace

void AddGenerateCommand(Command weft) {
  Command command = weft.Subcommand(
      "generate", "Continue texts with a language model, split over a mesh",
      "weft generate --model distilbert/distilgpt2 --mesh tp=2 --prompt \"Once upon a time\"");
  const auto flags = std::make_shared<Flags>();
  Sampling& sampling = flags->options.sampling;
  command.Required("--model", flags->model, "A hub name, or a folder in Hugging Face's layout")
      .Option("--prompt", flags->prompt, "The text to continue")
      .Option("--prompts", flags->prompts_path,
              "A file with one on each line, or .jsonl with prompt or messages")
      .Option("--chat-format", flags->chat_format,
              "chatml, llama3 or a .json file, for messages; by default the model's");
  AddJobFlags(command, flags->job, JobField::kGenerate);
  command
      .SetHelp("--batch", fmt::format("How many prompts are continued at a time; by default {}",
                                      flags->job.options.batch))
      .Option("--temperature", sampling.temperature,
              "Sample at this temperature; by default 0 (greedy), or 1 with --top-k or --top-p")
      .Option("--top-k", sampling.top_k, "Sample among this many likeliest tokens")
      .Option("--top-p", sampling.top_p, "Sample among the likeliest tokens that hold this share")
      .Option("--repetition-penalty", sampling.repetition_penalty,
              "Make tokens that came before less likely; by default the model's")
      .Option("--ignore-eos", flags->ignore_end, "Go on past an end-of-text token")
      .Option("--ignore-generation-config", flags->ignore_generation_config,
              "Use only the end tokens of the model's generation settings")
      .Option("--logits", flags->logits_path, "Save the prompt's logits to this safetensors file")
      .Option("--json", flags->json, "Print the ids, the text and the timings as JSON");
  flags->run.AddLaunchFlagsTo(command);
  command.Action([command, flags] {
    CheckJobFlags(command, flags->job);
    flags->chose_dtype = command.Given("--dtype");
    flags->chose_penalty = command.Given("--repetition-penalty");
    flags->chose_sampling =
        command.Given("--temperature") || command.Given("--top-k") || command.Given("--top-p");
    if (flags->chose_sampling && !command.Given("--temperature")) {
      flags->options.sampling.temperature = 1;
    }
    RunGenerate(*flags);
  });
}

}  // namespace weft::cli
