#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "weft/base/error.h"
#include "weft/comm/dry_run.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/op_files.h"
#include "weft/tools/cli/op_recorder.h"
#include "weft/tools/cli/op_report.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/op_table/op_inputs.h"
#include "weft/tools/op_table/op_table.h"

namespace weft::cli {
namespace {

struct Options {
  std::string name, mesh, load, save;
  std::vector<std::string> inputs, settings;
  bool list = false, markdown = false, run = false, grad = false, json = false;
  RunOptions run_options;
};

struct InputText {
  Shape shape;
  Placements placements;
  std::optional<DType> dtype;
};

InputText ParseInput(const std::string& text, const DeviceMesh& mesh) {
  const std::vector<std::string_view> fields = absl::StrSplit(text, ':');
  if (fields.size() > 3) Fail("{:?} is not SHAPE:PLACEMENTS or SHAPE:PLACEMENTS:DTYPE", text);
  InputText input = {ParseShape(fields[0]), Placements(mesh.ndim(), Replicate())};
  if (fields.size() > 1) input.placements = ParsePlacements(fields[1]);
  if (fields.size() > 2) input.dtype = ParseDType(absl::StripAsciiWhitespace(fields[2]));
  return input;
}

// Collective over all ranks.
int64_t SumOverRanks(World& world, int64_t count) {
  std::vector<int> ranks(world.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  int64_t sum = 0;
  for (const std::string& message : world.GatherMessages(ranks, std::to_string(count))) {
    sum += std::stoll(message);
  }
  return sum;
}

// One call of an op, checked as far as it can be before any rank starts.
class OpCall {
 public:
  explicit OpCall(const Options& options)
      : options_(options),
        op_(op_table::FindOp(options.name)),
        settings_(op_.name(), op_.keys, options.settings),
        mesh_(ParseFlag("--mesh", options.mesh, DeviceMesh::Parse)),
        loaded_(options.load) {
    op_.CheckInputCount(static_cast<int>(options.inputs.size()));
    std::vector<InputText> texts;
    std::vector<Spec> guesses;
    for (const std::string& text : options.inputs) {
      const InputText& input = texts.emplace_back(
          ParseFlag("--in", text, [&](const std::string& in) { return ParseInput(in, mesh_); }));
      const std::optional<DType> stored = loaded_.DTypeOf(fmt::format("in{}", guesses.size()));
      guesses.emplace_back(mesh_, input.shape, Placements(mesh_.ndim(), Replicate()),
                           input.dtype.value_or(stored.value_or(DType::kF32)));
    }
    if (op_.index != nullptr) index_ = op_.index(guesses, settings_);
    for (int i = 0; i < std::ssize(texts); ++i) {
      specs_.emplace_back(mesh_, texts[i].shape, texts[i].placements,
                          texts[i].dtype.value_or(DefaultDType(i)));
    }
  }

  std::string_view name() const { return op_.name(); }
  const DeviceMesh& mesh() const { return mesh_; }

  // One rank's part. Without --run its tensors have no values.
  OpRecord Run(World& world) const {
    DTensors inputs;
    for (int i = 0; i < std::ssize(specs_); ++i) {
      inputs.push_back(MakeInput(world, i));
      if (options_.grad && IsFloat(inputs[i].dtype())) inputs[i].RequireGrad();
    }
    OpRecord record;
    DTensors outputs, output_grads;
    {
      OpRecorder recorder(world, inputs, record);
      const int64_t before = world.traffic().elements_received;
      outputs = op_.call(inputs, settings_);
      const int64_t received = world.traffic().elements_received - before;
      if (options_.run) record.measured = SumOverRanks(world, received);
      if (options_.grad) {
        output_grads = MakeOutputGrads(world, outputs);
        recorder.StartBackward();
        internal::BackwardPass(outputs, output_grads).Finish();
      }
    }
    DTensors input_grads(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].requires_grad()) continue;
      input_grads[i] = inputs[i].grad();
      if (!input_grads[i].defined()) input_grads[i] = Full(world, inputs[i].spec().Reduced(), 0);
      record.grads.emplace_back(i, input_grads[i].spec());
    }
    for (const DTensor& output : outputs) record.outputs.push_back(output.spec());

    if (!options_.save.empty()) {
      std::vector<std::pair<std::string, DTensor>> named;
      const auto add = [&](std::string_view prefix, const DTensors& tensors) {
        for (size_t i = 0; i < tensors.size(); ++i) {
          if (tensors[i].defined()) named.emplace_back(fmt::format("{}{}", prefix, i), tensors[i]);
        }
      };
      add("in", inputs);
      add("out", outputs);
      add("grad_out", output_grads);
      add("grad_in", input_grads);
      SaveTensors(world, options_.save, named);
    }
    return record;
  }

 private:
  // --dtype is for values. It converts those of a file too, unless they are of another kind.
  DType DefaultDType(int input) const {
    const std::optional<DType> stored = loaded_.DTypeOf(fmt::format("in{}", input));
    if (input == index_.input) return stored.value_or(DType::kI64);
    if (op_.TakesBool(input)) return stored.value_or(DType::kBool);
    const DType asked = options_.run_options.dtype(stored.value_or(DType::kF32));
    return stored && IsFloat(asked) && !IsFloat(*stored) ? *stored : asked;
  }

  DTensor MakeInput(World& world, int i) const {
    const Spec spec = specs_[i].With(world.default_device());
    if (!options_.run) return internal::Context::Of(world).Empty(spec);
    const std::string name = fmt::format("in{}", i);
    if (loaded_.DTypeOf(name)) {
      return op_table::SpreadUnequally(loaded_.Read(world, name, spec.Reduced()), spec);
    }
    return op_table::SpreadUnequally(i == index_.input
                                         ? op_table::RandomPositions(world, spec, index_.bound)
                                         : op_table::RandomValues(world, spec),
                                     spec);
  }

  // Random, unless the file has some: then an output that it leaves out gets zeros.
  DTensors MakeOutputGrads(World& world, const DTensors& outputs) const {
    const auto name = [](size_t i) { return fmt::format("grad_out{}", i); };
    bool any_loaded = false;
    for (size_t i = 0; i < outputs.size(); ++i) any_loaded |= loaded_.DTypeOf(name(i)).has_value();
    DTensors grads(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!IsFloat(outputs[i].dtype())) continue;
      const Spec spec = outputs[i].spec().Reduced();
      if (loaded_.DTypeOf(name(i))) {
        grads[i] = loaded_.Read(world, name(i), spec);
      } else {
        grads[i] = any_loaded ? Full(world, spec, 0) : op_table::RandomValues(world, spec);
      }
    }
    return grads;
  }

  const Options& options_;
  const op_table::Op& op_;
  op_table::Settings settings_;
  DeviceMesh mesh_;
  LoadedTensors loaded_;
  op_table::IndexInput index_ = {-1, 0};
  std::vector<Spec> specs_;
};

void RunOpCommand(const Options& options) {
  if (options.list) {
    if (IsPrintingProcess()) PrintOpList(options.json, options.markdown);
    return;
  }
  if (options.name.empty()) Fail("name an op, or see them with --list");
  if (options.mesh.empty()) Fail("--mesh is required");
  options.run_options.Check();
  if (!options.run && !(options.load.empty() && options.save.empty())) {
    Fail("--load and --save need --run");
  }
  options.run_options.CheckOutputs({{"--save", options.save}}, {{"--load", options.load}});
  const OpCall call(options);
  OpRecord record;
  if (options.run) {
    const auto run = [&](World& world) {
      OpRecord own = call.Run(world);
      if (world.rank() == 0) record = std::move(own);
    };
    options.run_options.Run(call.mesh(), run, [&](Facts& facts) {
      facts["--save"] = Presence(options.save);
      if (!options.load.empty()) facts["--load"] = ContentsOfFile(options.load);
    });
  } else {
    const std::span<const int> ranks = call.mesh().ranks();
    DryRun({.ranks = std::ranges::max(ranks) + 1, .traced = {ranks.front()}},
           [&](World& world) { record = call.Run(world); });
  }
  if (!IsPrintingProcess()) return;
  if (options.json) {
    fmt::print("{}\n", OpJson(call.name(), record));
  } else {
    fmt::print("{}", FormatOp(call.name(), record));
  }
}

}  // namespace

void AddOpCommand(Command weft) {
  const auto options = std::make_shared<Options>();
  Command command =
      weft.Subcommand("op", "Show how an op shards and what it sends, or run it",
                      "weft op matmul --mesh dp=2,tp=4 --in 8x16:S0,S1 --in 16x12:R,S1");
  command.Option("name", options->name, "The op, by PyTorch's name")
      .Option("--list", options->list, "List the ops with their inputs and keys")
      .Option("--markdown", options->markdown, "With --list: as the manual has them")
      .Option("--mesh", options->mesh, "The mesh, such as dp=2,tp=4")
      .Option("--in", options->inputs, "Each input in turn, as SHAPE:PLACEMENTS[:DTYPE]")
      .Option("--set", options->settings, "An argument of the op, as KEY=VALUE")
      .Option("--grad", options->grad, "Also the backward pass")
      .Option("--run", options->run, "Run it, on random inputs unless they are loaded")
      .Option("--load", options->load, "A safetensors file with in0, in1, ... and grad_out0, ...")
      .Option("--save", options->save, "Write inputs, outputs and gradients as safetensors")
      .Option("--json", options->json, "Print JSON");
  options->run_options.AddTo(command);
  command.Action([options] { RunOpCommand(*options); });
}

}  // namespace weft::cli
