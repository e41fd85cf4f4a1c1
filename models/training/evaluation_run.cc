#include "weft/models/training/evaluation_run.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/checkpoint_reader.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/models/data/data_format.h"

namespace weft::internal {
namespace {

// By default, each rank takes some thousand tokens at a time, which bounds the memory of logits.
EvaluationRequest WithBatch(EvaluationRequest request) {
  constexpr int64_t kTokens = 1024;
  constexpr int64_t kExactRows =
      256;  // Each batch's loss is rounded, so all meshes must cut alike.
  Job& job = request.job;
  TrainerOptions& options = job.options;
  if (options.batch != 0) return request;
  if (job.exact) {
    options.batch = kExactRows;
    return request;
  }
  const int64_t microbatches = std::max(options.microbatches, job.SizeOf(AxisRole::kPipeline));
  options.batch = microbatches * job.RowRanks() *
                  std::max<int64_t>(1, kTokens / std::max<int64_t>(1, options.sequence));
  return request;
}

bool IsCheckpoint(const std::string& model) {
  return IsFolder(model) && !IsFile(fmt::format("{}/{}", model, SafetensorsFolder::kSingleFile)) &&
         CheckpointFolder(model).manifest();
}

}  // namespace

DataSet OpenToEvaluate(const std::vector<std::string>& paths, const Tokenizer& tokenizer,
                       const Job& job, const TokenizeOptions& options) {
  DataSet data(paths, tokenizer,
               {.sequence = job.options.sequence, .pack = job.pack, .keep_rest = true}, options);
  if (data.rows() == 0) {
    Fail("{} is too short: it has {} tokens, and a loss needs 2", NameOf(paths), data.tokens());
  }
  return data;
}

EvaluationRun::EvaluationRun(EvaluationRequest request)
    : request_(WithBatch(std::move(request))),
      files_(FindFiles()),
      data_(OpenToEvaluate(request_.data, files_.MakeTokenizer(), request_.job,
                           files_.Tokenizing(request_.format))) {}

TrainingFiles EvaluationRun::FindFiles() {
  const std::string& model = request_.model;
  TrainingFiles files;
  if (IsCheckpoint(model)) {
    if (!request_.tokenizer.empty()) Fail("the checkpoint {} has its own tokenizer", model);
    const CheckpointReader reader(model);
    files = TrainingFiles::FromCheckpoint(reader.ReadSmallFiles(), reader.metadata(), model);
    checkpoint_checksum_ = ChecksumText(reader.manifest().value_or(Manifest()).Format());
  } else {
    files = TrainingFiles::Find(
        {.model = model,
         .tokenizer = request_.tokenizer,
         .companions = TrainingFiles::MayHoldChats(request_.data, request_.format)});
    if (!files.weights_folder) Fail("{} has no weights to evaluate", model);
    LanguageModel(files.Config()).CheckWeights(*files.weights_folder);
  }
  files.ChooseChatFormat(request_.chat_format);
  Trainer::Check(request_.job.mesh, files.Config(), request_.job.options);
  return files;
}

std::vector<std::string> EvaluationRun::Notes() const {
  std::vector<std::string> notes = files_.notes;
  notes.insert(notes.end(), data_.notes().begin(), data_.notes().end());
  return notes;
}

std::map<std::string, std::string> EvaluationRun::Identity() const {
  std::map<std::string, std::string> facts = files_.Identity();
  facts["the text of --data"] = IdentityOf(data_);
  if (!files_.weights_folder) facts["the weights of --model"] = checkpoint_checksum_;
  return facts;
}

Evaluation EvaluationRun::Run(World& world) const {
  Trainer trainer(world, request_.job, files_.Config());
  if (files_.weights_folder) {
    trainer.model().LoadWeights(*files_.weights_folder);
  } else {
    LoadCheckpoint(world, request_.model, nn::NamedState(trainer.model()), {.allow_unused = true});
  }
  DataReader reader(data_, /*trim=*/true);
  const Evaluation result = trainer.Evaluate(reader);
  world.Verify();
  return result;
}

}  // namespace weft::internal
