#pragma once

#include <optional>

#include "weft/dtensor/nn/module.h"

// Tables of rows that are looked up by id. The table is the parameter "weight", [rows, width].
namespace weft::nn {

// The options of Embedding and EmbeddingBag.
struct EmbeddingOptions {
  Init init = Init::Normal(1);  // The table's first values.
  // PyTorch's padding_idx: this row starts at 0 and gets no gradient from the layer. A negative one
  // counts from the end.
  std::optional<int64_t> padding_row;
  // Looks rows up with SparseEmbedding, so that a step's cost follows the rows that were read. It
  // has no effect on a table that is tied to another parameter.
  bool sparse = false;
};

// Integer [ids...] to [ids..., width].
class Embedding : public Module {
 public:
  Embedding(int64_t rows, int64_t width, const EmbeddingOptions& options);
  Embedding(int64_t rows, int64_t width, const Init& init = Init::Normal(1),
            std::optional<int64_t> padding_row = std::nullopt)
      : Embedding(rows, width, EmbeddingOptions{init, padding_row}) {}

  Parameter& weight() { return weight_; }
  // The padding row, if there is one, counted from the start.
  std::optional<int64_t> padding_row() const { return padding_row_; }

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  std::optional<int64_t> padding_row_;
  Parameter& weight_;
};

// How an EmbeddingBag makes one row of a bag's rows.
enum class BagMode : uint8_t { kSum, kMean, kMax };

// Looks up bags of ids, and gives one row for each bag, [bags, width]. The padding row is no part
// of its bag, and an empty bag gives zeros. A table that is split by row adds a bag's rows on each
// rank, so only their sums travel.
//
// It takes the ids as [bags, n], filled up with the padding row. For kSum and kMean it also takes
// them as one vector, followed by a vector of the offsets at which the bags start, from 0 upwards.
// For kSum, a last input of finite floats with the shape of the ids weighs each row.
class EmbeddingBag : public Embedding {
 public:
  EmbeddingBag(int64_t rows, int64_t width, BagMode mode = BagMode::kMean,
               const EmbeddingOptions& options = {})
      : Embedding(rows, width, options), mode_(mode) {}

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  BagMode mode_;
};

}  // namespace weft::nn
