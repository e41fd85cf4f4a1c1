#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/dtensor/context.h"

// Exact mode: see docs/exact.md. Its rule is that no float sum is left pending. An op finishes each
// sum, in a way that does not depend on the order of the terms, so every tensor has the same bits
// on every mesh.
//
// Sums over a batch that runs in microbatches are the one exception. There a rank has at most one
// row at a time, and a sum stays Partial on the axes that split the rows. Each part is then one
// row's own result, and a BinnedSum adds the parts up.
namespace weft::internal::exact {

// Bit i stands for mesh axis i, or for tensor dim i.
using AxisSet = uint32_t;
using DimBits = uint32_t;
constexpr bool InSet(uint32_t set, int i) { return (set >> i & 1) != 0; }

// Says that the ranks along these axes each hold at most one row of every microbatch.
struct RowSplit {
  std::vector<std::string> axes;
  int64_t rows = 0;  // Of the microbatch that is running, which is a power of two, or else 0.
};

// Tells the context's RowSplit, if it has one, the rows of the microbatch that runs meanwhile.
class MicrobatchScope {
 public:
  MicrobatchScope(Context& context, int64_t rows);

 private:
  RowSplit split_;
  ScopedValue<const RowSplit*> setting_;
};

// Returns the mesh's axes that the context's RowSplit names.
AxisSet BatchAxes(const Context& context, const DeviceMesh& mesh);
// Returns the axes on which a sum stays Partial now. They are the BatchAxes while a microbatch of
// several rows runs, and otherwise there are none.
AxisSet RowAxes(const Context& context, const DeviceMesh& mesh);

// Returns the axes that split these dims.
AxisSet AxesSplitting(const Spec& spec, DimBits dims);
// Returns `spec` with one placement on all of these axes.
Spec PlacedOn(Spec spec, AxisSet axes, const Placement& placement);
// Returns how many elements a sum over these dims has, or one row's part of it on the RowAxes.
int64_t CountTerms(const DTensor& x, DimBits dims);

// Throws if `op` draws random numbers for a tensor that lacks the rows of the running microbatch.
// How often it is drawn would depend on how many rows a microbatch has, and so on the mesh.
void CheckDrawHasRows(const Context& context, const Spec& spec, std::string_view op);

// This rank and those that differ from it only on some axes.
class Peers {
 public:
  // `beside` gives the mesh and the kind of device. This rank must be in that mesh.
  Peers(const DTensor& beside, AxisSet axes);
  // The ranks that hold the other elements along these dims of x, other rows aside.
  static Peers Along(const DTensor& x, DimBits dims);

  // Collective. It works in place.
  void AllReduce(const Tensor& tensor, ReduceOp op) const;

 private:
  Communicator* group_ = nullptr;  // Null if there is only this rank.
  std::string names_;
};

}  // namespace weft::internal::exact
