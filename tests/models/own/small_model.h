#pragma once

#include <string>

#include "weft/weft.h"

// A table of bags and an MLP, as the recording script has them, with their batches and optimizers.
namespace weft::testing {

inline std::unique_ptr<nn::Sequential> SmallModel(bool sparse, int64_t table_rows = 23) {
  auto model = std::make_unique<nn::Sequential>();
  model->Append("table", std::make_shared<nn::EmbeddingBag>(
                             table_rows, 6, nn::BagMode::kSum,
                             nn::EmbeddingOptions{.padding_row = 0, .sparse = sparse}));
  model->Append("up", std::make_shared<nn::Linear>(Shape{6}, Shape{5, 2}));
  model->Append("tanh", std::make_shared<nn::Tanh>());
  model->Append("down", std::make_shared<nn::Linear>(Shape{5, 2}, Shape{3}));
  return model;
}

inline BatchSource SmallBatches() {
  const auto ids = [](int64_t row) { return std::vector{row * 5 % 23, row * row % 23, row % 3}; };
  const auto label = [](int64_t row) { return std::vector{row % 3}; };
  return {[ids](const BatchRows& rows) { return rows.Read<int64_t>({3}, ids); },
          [label](const BatchRows& rows) { return rows.Read<int64_t>({}, label); }};
}

inline Optimizers MuonAndAdamW(NamedTensors parameters, MuonOptions options) {
  NamedTensors matrices;
  std::erase_if(parameters, [&](const auto& parameter) {
    if (!options.row_dims.contains(parameter.first)) return false;
    matrices.push_back(parameter);
    return true;
  });
  options.rate = 0.05;
  return {std::make_shared<Muon>(matrices, options),
          std::make_shared<AdamW>(parameters, AdamWOptions{.rate = 0.01})};
}

// `name` is that of a recorded run.
inline Optimizers SmallOptimizers(const std::string& name, nn::Module& model,
                                  const NamedTensors& all) {
  const std::vector<ParameterGroup> groups = {{"table.*", 0.2, 0}, {"*.bias", {}, 0}};
  if (name == "adamw") {
    return {std::make_shared<AdamW>(
        all, AdamWOptions{.rate = 0.05, .weight_decay = 0.1, .groups = groups})};
  }
  if (name == "sgd") {
    return {
        std::make_shared<Sgd>(all, SgdOptions{.rate = 0.5, .weight_decay = 0.1, .groups = groups})};
  }
  if (name == "momentum") return {std::make_shared<Sgd>(all, SgdOptions{0.1, 0.9})};
  if (name.starts_with("adagrad")) {
    AdagradOptions options = {.rate = 0.1, .weight_decay = 0.1};
    if (name == "adagrad") options = {0.1, 0.1, 0.01, 1e-10, 0.1, nullptr, groups};
    return {std::make_shared<Adagrad>(all, options)};
  }
  MuonOptions options = {.nesterov = name != "muon plain",
                         .match_adamw = name == "muon plain",
                         .row_dims = nn::MatrixRowDims(model)};
  if (name == "muon bf16") options.dtype = DType::kBF16;
  return MuonAndAdamW(all, options);
}

inline TrainingRecipe SmallRecipe(const std::string& optimizer, nn::Module& model,
                                  bool by_row = true) {
  const auto plan = [by_row](const Placement&) -> ParallelPlan {
    return {{"table", by_row ? RowWise() : ColumnWise({.output = Replicate()})},
            {"up", ColumnWise()},
            {"down", RowWise()}};
  };
  return {
      .parallel = {.tensor_parallel = plan},
      .loss = [](const Values& logits,
                 const Values& labels) { return CrossEntropy(logits.tensor(), labels.tensor()); },
      .optimizers = [&model, optimizer](
                        const NamedTensors& all) { return SmallOptimizers(optimizer, model, all); },
      .strict = true};
}

inline Job SmallJob(const char* mesh, DType dtype = DType::kF64) {
  return {
      DeviceMesh::Parse(mesh),
      {.batch = 7, .dtype = dtype, .rate = {.warmup_steps = 3}, .clip = 0.5, .microbatches = 3}};
}

}  // namespace weft::testing
