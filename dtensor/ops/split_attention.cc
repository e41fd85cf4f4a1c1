#include "weft/dtensor/ops/split_attention.h"

#include <limits>

#include "weft/dtensor/ops/sequence_exchange.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/attention_merge.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"

namespace weft::internal {
namespace {

using PositionRange = SequenceSplit::Range;

Positions CastAll(Positions positions, DType dtype) {
  for (Tensor& tensor : positions.tensors) tensor = tensor.Cast(dtype);
  return positions;
}

// Returns zeros to add up tensors like these in.
Positions SumsLike(Positions positions) {
  for (Tensor& x : positions.tensors)
    x = Tensor::Full(x.device(), x.shape(), 0, Widened(x.dtype()));
  return positions;
}

void AddInto(const Positions& sums, const Positions& part) {
  const Positions place = sums.Narrow(part.range);
  for (size_t i = 0; i < part.tensors.size(); ++i) {
    const Tensor& sum = place.tensors[i];
    if (sum.elements() == 0) continue;
    sum.device().Run(
        kernels::Binary{kernels::BinaryFn::kAdd, sum, part.tensors[i].Cast(sum.dtype()), sum});
  }
}

void CopyPositions(const Positions& part, const Positions& whole) {
  const Positions place = whole.Narrow(part.range);
  for (size_t i = 0; i < part.tensors.size(); ++i) {
    const Tensor& to = place.tensors[i];
    if (to.elements() > 0) to.device().Run(kernels::Copy{part.tensors[i], to});
  }
}

// One rank's part of a call, forward or backward. It computes two pieces of the queries: those that
// it keeps, and its guests, which the mirror lends it.
class SplitCall {
 public:
  SplitCall(const AttentionInputs& inputs, const AttentionSettings& settings,
            const SequenceSplit& split, const DTensors& in)
      : inputs_(inputs),
        settings_(settings),
        split_(split),
        in_(in),
        exchange_(Context::Of(in[0]), split, in[0].spec()),
        member_(exchange_.member()),
        queries_({split.Queries(member_)}),
        own_keys_({split.Keys(member_), {in[1].local(), in[2].local()}}),
        rounds_(split.Rounds()) {
    for (size_t i = 0; i < in.size(); ++i) {
      if (Travels(i)) queries_.tensors.push_back(in[i].local());
    }
    guests_ = exchange_.Swap(queries_.Narrow(split.Lent(member_)), GuestRange());
    for (const auto& round : rounds_) keys_.push_back(exchange_.Gather(own_keys_, round));
  }

  // `out` is the output and the log-sum-exp.
  void Forward(const std::vector<Tensor>& out) {
    const Positions results = {queries_.range, out};
    const auto start = [&](const Positions& queries) {
      Piece piece = {queries, results.EmptyFor(queries.range)};
      piece.sums = SumsLike(piece.sums);
      const Tensor& log_sum_exp = piece.sums.tensors[1];
      log_sum_exp.device().Run(
          kernels::Fill{-std::numeric_limits<double>::infinity(), log_sum_exp});
      return piece;
    };
    const auto attend = [&](const Piece& piece, const std::vector<Positions>& keys) {
      for (const Positions& part : keys) Attend(piece, part);
    };
    const Piece kept = start(queries_.Narrow(split_.Kept(member_)));
    attend(kept, {own_keys_});
    const Piece guests = start(guests_.Wait()[0]);
    attend(guests, {own_keys_});
    Arriving returned;
    for (Arriving& round : keys_) {
      const std::vector<Positions> keys = round.Wait();
      attend(guests, keys);
      if (&round == &keys_.back()) returned = Return(guests, results);
      attend(kept, keys);
    }
    CopyPositions(kept.sums, results);
    CopyPositions(returned.Wait()[0], results);
  }

  // `out` is the gradients of the query, the key and the value.
  void Backward(const std::vector<Tensor>& out) {
    const Positions results = {queries_.range, {out[0]}};
    const auto start = [&](const Positions& queries) {
      return Piece{queries, SumsLike(results.EmptyFor(queries.range))};
    };
    const Positions own_sums = SumsLike(own_keys_);
    const Piece kept = start(queries_.Narrow(split_.Kept(member_)));
    Differentiate(kept, own_keys_, own_sums);
    const Piece guests = start(guests_.Wait()[0]);
    Differentiate(guests, own_keys_, own_sums);
    Arriving returned;
    std::vector<Arriving> key_grads;
    for (size_t round = 0; round < rounds_.size(); ++round) {
      const std::vector<Positions> keys = keys_[round].Wait();
      std::vector<Positions> sums;
      for (const Positions& part : keys)
        Differentiate(guests, part, sums.emplace_back(SumsLike(part)));
      if (round + 1 == rounds_.size()) returned = Return(guests, results);
      for (size_t i = 0; i < keys.size(); ++i) {
        Differentiate(kept, keys[i], sums[i]);
        sums[i] = CastAll(sums[i], out[1].dtype());
      }
      key_grads.push_back(exchange_.Scatter(sums, own_keys_, rounds_[round]));
    }
    CopyPositions(kept.sums, results);
    CopyPositions(returned.Wait()[0], results);
    for (Arriving& round : key_grads) {
      for (const Positions& part : round.Wait()) AddInto(own_sums, part);
    }
    CopyPositions(own_sums, {own_keys_.range, {out[1], out[2]}});
  }

 private:
  // Some queries, with those of their inputs that travel, and their results so far.
  struct Piece {
    Positions queries, sums;
  };
  // The arguments of one call of a kernel. `in` has all inputs of the op.
  struct Block {
    kernels::AttentionArgs args;
    PositionRange keys;
    std::vector<Tensor> in;
  };

  // Whether an input goes with the queries. A mask that every member holds whole does not.
  bool Travels(size_t input) const {
    return input != 1 && input != 2 && !in_[input].spec().AxesOf(1).empty();
  }
  PositionRange GuestRange() const { return split_.Lent(split_.Mirror(member_)); }

  // There is no block if the piece sees none of these keys.
  std::optional<Block> BlockOf(const Piece& piece, const Positions& keys) const {
    const PositionRange range = piece.queries.range;
    const Positions seen = keys.Narrow(split_.KeysSeenBy(range).Within(keys.range));
    if (seen.range.size() == 0 || piece.queries.tensors[0].elements() == 0) return std::nullopt;
    Block block = {
        settings_.ArgsAt(in_[0].shape().With(4, in_[1].size(1)),
                         in_[0].box().offset.With(1, range.begin).With(4, seen.range.begin)),
        seen.range};
    auto travelled = piece.queries.tensors.begin();
    for (size_t i = 0; i < in_.size(); ++i) {
      const Tensor& local = in_[i].local();
      block.in.push_back(i == 1 || i == 2     ? seen.tensors[i - 1]
                         : Travels(i)         ? *travelled++
                         : local.size(1) == 1 ? local
                                              : local.Narrow(1, range.begin, range.size()));
    }
    if (inputs_.bias) {
      Tensor& bias = block.in[inputs_.bias_input()];
      if (bias.size(4) > 1) bias = bias.Narrow(4, seen.range.begin, seen.range.size());
    }
    return block;
  }

  void Attend(const Piece& piece, const Positions& keys) const {
    const std::optional<Block> block = BlockOf(piece, keys);
    if (!block) return;
    const Tensor &out = piece.sums.tensors[0], &log_sum_exp = piece.sums.tensors[1];
    Device& device = out.device();
    const kernels::AttentionTensors part =
        inputs_.Tensors(block->in, Tensor::Empty(device, out.shape(), in_[0].dtype()),
                        Tensor::Empty(device, log_sum_exp.shape(), log_sum_exp.dtype()));
    device.Run(kernels::Attention{block->args, part});
    device.Run(kernels::AttentionMerge{part.out, part.log_sum_exp, out, log_sum_exp});
  }

  // Given the final output and log-sum-exp, each block's share of the gradients stands on its own.
  void Differentiate(const Piece& piece, const Positions& keys, const Positions& key_sums) const {
    const std::optional<Block> block = BlockOf(piece, keys);
    if (!block) return;
    const std::span<const Tensor> results = std::span(block->in).subspan(inputs_.end());
    const Positions dquery = Positions{{}, {block->in[0]}}.EmptyFor(piece.queries.range);
    const Positions dkeys = keys.EmptyFor(block->keys);
    results[0].device().Run(kernels::AttentionGrad{
        block->args, inputs_.Tensors(block->in, results[0], results[1]), results[2].Contiguous(),
        dquery.tensors[0], dkeys.tensors[0], dkeys.tensors[1]});
    AddInto(piece.sums, dquery);
    AddInto(key_sums, dkeys);
  }

  // Sends the guests' results back in the dtypes of `results`, and receives those of the lent ones.
  Arriving Return(const Piece& guests, const Positions& results) const {
    Positions sent = guests.sums;
    sent.tensors[0] = sent.tensors[0].Cast(results.tensors[0].dtype());
    return exchange_.Swap(sent, split_.Lent(member_));
  }

  const AttentionInputs& inputs_;
  const AttentionSettings& settings_;
  const SequenceSplit& split_;
  const DTensors& in_;
  SequenceExchange exchange_;
  int member_;
  Positions queries_, own_keys_;
  std::vector<SequenceSplit::Members> rounds_;
  Arriving guests_;
  std::vector<Arriving> keys_;  // By round.
};

// Describes the traffic of one tensor, of which the members receive `positions` between them.
Step MoveOfPositions(const Spec& spec, int64_t positions) {
  __int128 elements = static_cast<__int128>(positions) * spec.shape().Without(1).product();
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    if (!spec.placement(axis).is_shard()) elements *= spec.mesh().size(axis);
  }
  const std::span<const int> axes = spec.AxesOf(1);
  return {Step::Kind::kExchange, spec, spec, {axes.begin(), axes.end()}, {}, Saturate(elements)};
}

// Lists the traffic of a call. Each input and each result of the gradient travels once.
std::vector<Step> StepsOfSplit(const SequenceSplit& split, const DTensors& in, Specs out) {
  int64_t lent = 0, keys = 0;
  for (int member = 0; member < split.members(); ++member) {
    lent += split.Lent(member).size();
    for (int holder = 0; holder < split.members(); ++holder) {
      if (holder != member) keys += split.Needed(member, holder).size();
    }
  }
  std::vector<Step> steps;
  const auto add = [&](const Spec& spec, bool is_key) {
    const Step step = MoveOfPositions(spec, is_key ? keys : lent);
    if (!step.axes.empty() && step.elements_received > 0) steps.push_back(step);
  };
  for (size_t i = 0; i < in.size(); ++i) add(in[i].spec(), i == 1 || i == 2);
  for (size_t i = 0; i < out.size(); ++i) add(out[i], i > 0 && out.size() == 3);
  return steps;
}

DTensors RunSplitCall(const AttentionInputs& inputs, const AttentionSettings& settings,
                      Inputs given, Specs out,
                      void (SplitCall::*pass)(const std::vector<Tensor>&)) {
  Context& context = Context::Of(given[0]);
  DTensors in, results;
  for (int i = 0; i < std::ssize(given); ++i) {
    const Spec& spec = given[i].spec();
    const bool whole_mask = i > 2 && i < inputs.end() && spec.AxesOf(1).empty();
    in.push_back(whole_mask ? given[i] : Reshard(given[i], SplitBy(spec, 1, out[0].AxesOf(1))));
  }
  const SequenceSplit split(in[0].spec(), in[1].spec(), settings.args, !settings.has_positions);
  if (context.observer != nullptr) context.observer->OnSteps("", StepsOfSplit(split, in, out));
  std::vector<Tensor> locals;
  for (const Spec& spec : out)
    locals.push_back(StateOf(results.emplace_back(context.Empty(spec))).local);
  if (results[0].has_local()) (SplitCall(inputs, settings, split, in).*pass)(locals);
  return results;
}

}  // namespace

DTensors SplitAttention(const AttentionInputs& inputs, const AttentionSettings& settings, Inputs in,
                        Specs out) {
  return RunSplitCall(inputs, settings, in, out, &SplitCall::Forward);
}

DTensors SplitAttentionGrad(const AttentionInputs& inputs, const AttentionSettings& settings,
                            Inputs in, Specs out) {
  return RunSplitCall(inputs, settings, in, out, &SplitCall::Backward);
}

}  // namespace weft::internal
