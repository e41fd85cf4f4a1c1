#include "weft/base/error.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/models/decoder/arguments.h"

namespace weft {

std::pair<DTensor, DTensor> KeyValueCache::Update(int64_t block, int64_t first_position,
                                                  const DTensor& keys, const DTensor& values) {
  if (first_position + keys.size(1) > capacity_) {
    Fail("a key/value cache of {} positions has no room for {} from position {} on", capacity_,
         keys.size(1), first_position);
  }
  if (std::ssize(blocks_) <= block) blocks_.resize(block + 1);
  auto& [all_keys, all_values] = blocks_[block];
  if (!all_keys.defined()) {
    const Spec spec = keys.spec().WithShape(keys.shape().With(1, capacity_));
    all_keys = Full(keys.world(), spec, 0);
    all_values = Full(keys.world(), spec, 0);
  }
  UpdateSlice(all_keys, 1, first_position, keys);
  UpdateSlice(all_values, 1, first_position, values);
  return blocks_[block];
}

}  // namespace weft
