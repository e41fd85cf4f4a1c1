#include "weft/kernels/grid/bad_index.h"

#include <utility>

#include "weft/kernels/portable/host_loops.h"

namespace weft::kernels {

void ThrowIfFound(BadIndex& flag) {
  if (!flag.found) return;
  const BadIndex bad = std::exchange(flag, {});
  FailIndex(bad.op, bad.index, bad.size);
}

}  // namespace weft::kernels
