#pragma once

#include <span>

#include "weft/kernels/builtin/box_copy.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

struct CopyPair {
  Tensor from, to;
};

// Makes many copies in one launch. The two tensors of a pair have the same shape and dtype, and any
// strides. A source may belong to another Device whose memory this one can read.
struct CopyAll {
  static constexpr std::string_view kName = "copy_all";

  std::span<const CopyPair> copies;

  Cost cost() const {
    Cost cost = {.dtype = copies.empty() ? DType::kF32 : copies[0].to.dtype()};
    for (const auto& [from, to] : copies) cost.bytes += BytesOf(from, to);
    return cost;
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    // A single copy needs no table of boxes.
    if (copies.size() == 1) return Copy{copies[0].from, copies[0].to}.Portable(loops);
    BoxCopies boxes;
    for (const auto& [from, to] : copies) {
      loops.Reach(from);
      loops.Reach(to);
      boxes.Add(MakeLayout({&to, &from}), to.dtype(), from.data(), to.data());
    }
    boxes.Launch(loops);
  }

  bool fast_on_cpu() const { return true; }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
