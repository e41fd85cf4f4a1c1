#include "weft/kernels/portable/host_loops.h"

#include <algorithm>
#include <numeric>

#include "weft/base/error.h"

namespace weft::kernels {

void FailIndex(const char* op, int64_t index, int64_t size) {
  // No dim has a negative size. A kernel that checks values other than indices gives one, and
  // passes its whole message as `op`.
  if (size < 0) FailRun("{}", op);
  FailRun("{}: index {} is out of range for a dim of size {}", op, index, size);
}

void HostLoops::Split(int64_t n, int64_t cost, Range range) {
  constexpr int64_t kWorthAThread = 16384;  // Elements.
  if (n == 0) return;
  const int64_t grain = cost <= 1 ? kWorthAThread : CeilDiv(kWorthAThread, cost);
  if (n <= grain) return range(0, n);
  parallel_for_(n, grain, range);
}

void HostLoops::ForEachRun(const Layout& layout,
                           absl::FunctionRef<void(const Offsets& at, int64_t count)> run) {
  Split(layout.elements, 1, [&](int64_t begin, int64_t end) {
    const int64_t width = layout.sizes[0];
    int64_t line = begin == 0 ? 0 : begin / width;
    for (int64_t column = begin - line * width; begin < end; ++line, column = 0) {
      const int64_t count = std::min(width - column, end - begin);
      run(layout.Locate<kMaxOperands>(line, column), count);
      begin += count;
    }
  });
}

void HostLoops::SortRows(const uint64_t* keys, int64_t rows, int64_t n, int64_t k, int /*bits*/,
                         int64_t* order) {
  const auto before = [keys](int64_t a, int64_t b) {
    return keys[a] != keys[b] ? keys[a] < keys[b] : a < b;
  };
  ForEach(rows, 8 * n, [&](int64_t row) {
    int64_t* first = order + row * n;
    std::iota(first, first + n, row * n);
    if (k < n) std::nth_element(first, first + k, first + n, before);
    std::sort(first, first + k, before);
  });
}

void HostLoops::CheckIndices(const int64_t* index, int64_t count, const IndexRange& range) {
  for (int64_t i = 0; i < count; ++i) {
    if (index[i] < range.lowest || index[i] >= range.global_size) {
      FailIndex(range.op, index[i], range.global_size);
    }
  }
}

}  // namespace weft::kernels
