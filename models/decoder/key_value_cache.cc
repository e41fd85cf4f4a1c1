#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/place_rows.h"
#include "weft/kernels/cuda/graphs.h"
#include "weft/models/decoder/arguments.h"

namespace weft {
namespace {

// Its inputs are what the cache holds, the new keys or values, and their positions.
struct CacheWriteOp {
  static constexpr std::string_view kName = "key/value cache";

  Rule MakeRule(Specs in) const {
    if (in[0].dtype() != in[1].dtype()) Fail("the dtypes differ");
    const bool shared = in[2].ndim() == 2 && in[2].shape()[0] != in[0].shape()[0];
    if (shared && in[2].shape()[0] != 1) Fail("the positions must have the batch's rows, or one");
    return Rule({"btkd", "bskd", shared ? "_s" : "bs"}, {"btkd"}).Whole("t");
  }

  void Run(const Shards& s) const {
    if (!s.in_place()) {
      // Each replay would start again from the cache as it was before the capture.
      if (internal::IsCapturing(s.device())) {
        FailRun("a CUDA graph cannot write to a shared key/value cache: set WEFT_CUDA_GRAPHS=0");
      }
      s.device().Run(kernels::Copy{s.in(0), s.out()});
    }
    const auto merged = [](const Tensor& x) {
      return x.Contiguous().Reshape({x.size(0), x.size(1), x.size(2) * x.size(3)});
    };
    s.device().Run(kernels::PlaceRows{merged(s.in(1)),
                                      s.in(2).Expand(s.in(1).shape().Slice(0, 2)).Contiguous(),
                                      "key/value cache", merged(s.out())});
  }
};

}  // namespace

std::pair<DTensor, DTensor>& KeyValueCache::Block(int64_t block, const DTensor& keys) {
  if (std::ssize(blocks_) <= block) blocks_.resize(block + 1);
  if (!blocks_[block].first.defined()) {
    // Zeros, and not garbage, because a library may multiply a hidden value by a weight of 0.
    const Spec spec = keys.spec().WithShape(keys.shape().With(1, capacity_));
    blocks_[block] = {Full(keys.world(), spec, 0), Full(keys.world(), spec, 0)};
  }
  return blocks_[block];
}

std::pair<DTensor, DTensor> KeyValueCache::Update(int64_t block, int64_t first_position,
                                                  const DTensor& keys, const DTensor& values) {
  if (first_position + keys.size(1) > capacity_) {
    Fail("a key/value cache of {} positions has no room for {} from position {} on", capacity_,
         keys.size(1), first_position);
  }
  auto& all = Block(block, keys);
  UpdateSlice(all.first, 1, first_position, keys);
  UpdateSlice(all.second, 1, first_position, values);
  return all;
}

std::pair<DTensor, DTensor> KeyValueCache::Update(int64_t block, const DTensor& positions,
                                                  const DTensor& keys, const DTensor& values) {
  if (!IsInteger(positions.dtype())) {
    Fail("a key/value cache's positions must be integers, not {}", positions.spec());
  }
  const DTensor places = Cast(positions, DType::kI64);
  auto& all = Block(block, keys);
  ApplyInPlace(CacheWriteOp{}, all.first, keys, places);
  ApplyInPlace(CacheWriteOp{}, all.second, values, places);
  return all;
}

}  // namespace weft
