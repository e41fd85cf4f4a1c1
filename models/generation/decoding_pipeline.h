#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "weft/comm/stopwatch.h"
#include "weft/models/generation/row_scheduler.h"
#include "weft/models/language_model.h"

namespace weft::internal {

// Runs passes through a model's stages, wherever they were bound, with one pass at each stage.
class DecodingPipeline {
 public:
  struct Options {
    // Whether the axes of RowShards split a pass's rows.
    bool split_rows;
    // Whether prompts get the logits of all their positions, which `finish` then does not see.
    bool whole_prompts;
    // The last stage ends with this, on the logits of each row's last token. It must read no
    // values, because a CUDA graph may hold it.
    std::function<DTensor(const DTensor& logits)> finish;
  };
  struct Result {
    ModelPass pass;
    Stopwatch since_entering;
    DTensor output;  // It is undefined outside the last stage.
  };

  // Into how many shards a Job's RowAxes can split the rows. It is 1 unless all stages have them
  // alike, and compute with weights that are whole on them.
  static int64_t RowShards(const Pipe& pipe);
  // How many stages can work at the same time.
  static int64_t PipelineRanks(const Pipe& pipe);

  // Collective, as Advance is.
  DecodingPipeline(World& world, const Pipe& pipe, Options options);
  DecodingPipeline(const DecodingPipeline&) = delete;

  // Moves each pass one stage on, as Pipeline::Advance does.
  std::optional<Result> Advance(std::optional<ModelPass> entering);

 private:
  // One group's decoding step on one stage. Its inputs stay where they are, so a graph can replay
  // it.
  struct Step {
    DTensor input, output;
    DecoderArguments arguments;
    std::function<void()> run;
  };

  std::vector<Stage> MakeStages();
  Spec IdsSpec(int stage, const Shape& shape) const;
  DTensor Forward(int stage, const DTensor& input);
  DTensor RunLayers(int stage, const DTensor& input, const DecoderArguments& arguments) const;

  World& world_;
  const Pipe& pipe_;
  Options options_;
  std::deque<std::optional<Result>> passes_;       // By stage.
  std::map<std::pair<int, int64_t>, Step> steps_;  // By stage and group.
  Pipeline pipeline_;
};

// The layout of a tensor whose first dim counts a pass's rows, on a stage.
Spec RowsSpec(const nn::Module& stage, const Shape& shape, DType dtype, bool split_rows);

}  // namespace weft::internal
