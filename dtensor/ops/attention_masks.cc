#include "weft/dtensor/ops/attention_masks.h"

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/attention_spans.h"

namespace weft::internal {
namespace {

// Its inputs are those of the positions, lengths and documents that it has. The output has a batch
// dim of 1 if they all have, and is never split on the queries unless the positions are.
struct SpansOp {
  static constexpr std::string_view kName = "attention_spans";
  bool has_positions, has_lengths, has_documents;
  int64_t queries, keys;
  Runtime<int64_t> first_query;

  Rule MakeRule(Specs in) const {
    int64_t batch = 1;
    for (const Spec& spec : in) batch = spec.shape()[0] == 1 ? batch : spec.shape()[0];
    std::vector<std::string> inputs;
    const auto add = [&](const char* rest) {
      inputs.push_back((in[inputs.size()].shape()[0] == batch ? "b" : "_") + std::string(rest));
    };
    if (has_positions) add("s");
    if (has_lengths) add("");
    if (has_documents) add("_");
    return Rule(std::move(inputs), {has_positions ? "bs_" : "b__"})
        .OutputShape({batch, queries, 3});
  }

  void Run(const Shards& s) const {
    int next = 0;
    const auto take = [&](bool present) {
      if (!present) return Tensor();
      const Tensor& input = s.in(next++);
      return input.Expand(input.shape().With(0, s.out().size(0))).Contiguous();
    };
    s.device().Run(kernels::AttentionSpans{take(has_positions), take(has_lengths),
                                           take(has_documents), *first_query, keys, s.out()});
  }
};

}  // namespace

DTensor QuerySpans(const DTensor& query, const DTensor& key, const AttentionOptions& options) {
  const int64_t batch = query.size(0), queries = query.size(1), keys = key.size(1);
  DTensors inputs;
  const auto add = [&](const DTensor& tensor, std::string_view name, const Shape& shape) {
    if (!tensor.defined()) return false;
    if (!IsInteger(tensor.dtype()) ||
        (tensor.shape() != shape && tensor.shape() != shape.With(0, 1))) {
      Fail("attention: the {} must be integers of shape {} or {}, not {}", name, shape,
           shape.With(0, 1), tensor.spec());
    }
    inputs.push_back(Cast(tensor, DType::kI64));
    return true;
  };
  const SpansOp op = {add(options.positions, "positions", {batch, queries}),
                      add(options.lengths, "lengths", {batch}),
                      add(options.documents, "documents", {batch, keys}),
                      queries,
                      keys,
                      {options.first_query}};
  if (inputs.empty()) return {};
  // Documents that are split like the keys are gathered, since a query's may begin on any rank.
  if (op.has_documents && !inputs.back().spec().AxesOf(1).empty()) {
    inputs.back() = Unsplit(inputs.back(), 1);
  }
  return ApplyAll(op, inputs)[0];
}

DTensor MaskWithDimsOf(const DTensor& mask, const Shape& scores) {
  if (!BroadcastsTo(mask.shape(), scores)) {
    Fail("attention: the mask {} does not broadcast to the scores, {}", mask.spec(), scores);
  }
  DTensor result = mask;
  while (result.ndim() < scores.size()) result = Unsqueeze(result, 0);
  return result;
}

DTensor AttentionBias(const DTensor& query, const DTensor& key, const DTensor& mask) {
  if (!mask.defined()) return {};
  if (IsInteger(mask.dtype()))
    Fail("attention: the mask must be bool or floats, not {}", mask.spec());
  const DTensor full = MaskWithDimsOf(mask, query.shape().With(4, key.size(1)));
  const DType dtype = Widened(query.dtype());
  // The logarithm turns true into 0 and false into -inf.
  return mask.dtype() == DType::kBool ? Log(Cast(full, dtype)) : Cast(full, dtype);
}

}  // namespace weft::internal
