#include "weft/kernels/builtin/indexing.h"

#include <algorithm>
#include <cstring>

#include "weft/kernels/cpu/cpu.h"

namespace weft::kernels {

void IndexSelect::RunOnCpu(Cpu& cpu) const {
  Cpu::CheckIndices(index.data<int64_t>(), index.elements(), range);
  const int64_t held = x.size(1), count = index.elements(), bytes = x.size(2) * SizeOf(x.dtype());
  cpu.workers.Split(x.size(0) * count, x.size(2), [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t local = index.data<int64_t>()[row % count] - range.first;
      std::byte* to = out.data<std::byte>() + row * bytes;
      if (local >= 0 && local < held) {
        std::memcpy(to, x.data<std::byte>() + (row / count * held + local) * bytes, bytes);
      } else {
        std::memset(to, 0, bytes);
      }
    }
  });
}

void IndexAdd::RunOnCpu(Cpu& cpu) const {
  Cpu::CheckIndices(index.data<int64_t>(), index.elements(), range);
  const int64_t held = out.size(1), inner = out.size(2), count = index.elements();
  // All that goes to one row is added in order and rounded once, so the indices are grouped.
  struct Entry {
    int64_t row, position;
    auto operator<=>(const Entry&) const = default;
  };
  Entry* const first = cpu.workers.shared().Reserve<Entry>(count);
  Entry* last = first;
  for (int64_t j = 0; j < count; ++j) {
    const int64_t local = index.data<int64_t>()[j] - range.first;
    if (local >= 0 && local < held) *last++ = {local, j};
  }
  std::sort(first, last);
  const auto add_columns = [&](int64_t outer, int64_t column, int64_t n) {
    Block total, buffer;
    for (const Entry* entry = first; entry != last;) {
      const int64_t row = entry->row, at = (outer * held + row) * inner + column;
      float* sum = cpu.Floats(out).Read(at, n, total.values);
      for (; entry != last && entry->row == row; ++entry) {
        const int64_t from = (outer * count + entry->position) * inner + column;
        cpu.Loop(BinaryFn::kAdd)(sum, cpu.Floats(source).Read(from, n, buffer.values), sum, n);
      }
      cpu.Floats(out).Write(at, n, sum);
    }
  };
  cpu.workers.Split(inner, out.size(0) * count, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t outer = 0; outer < out.size(0); ++outer) {
      ForBlocks(begin, end, [&](int64_t column, int64_t n) { add_columns(outer, column, n); });
    }
  });
}

}  // namespace weft::kernels
