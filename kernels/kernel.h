#pragma once

// Defining a kernel. A kernel is a struct whose fields are its arguments, with these members:
//
//   static constexpr std::string_view kName;       // what a trace calls it
//   Cost cost() const;                             // reads shapes and dtypes, never values
//   template <typename Loops>
//   void Portable(Loops& loops) const;             // compiled for the host and for CUDA
//
// It may also have a faster body for either kind of device:
//
//   bool fast_on_cpu() const;                      // whether RunOnCpu takes this call
//   void RunOnCpu(HostLoops& loops) const;
//   bool fast_on_gpu() const;                      // whether RunOnGpu takes this call
//   template <typename Loops>
//   void RunOnGpu(Loops& loops) const;
//   GpuBody gpu_body() const;                      // the library that it calls, if there is one
//
// The two tests must be pure functions of shapes, strides, dtypes and options, so that a dry run
// knows which body a device would run. List the struct in a `weft_kernel_library` (see
// kernel_library.bzl), and call it with `device.Run(MyKernel{...})`.
//
// Portable itself runs on the host. It hands `loops` a body, which is a small struct of pointers
// and numbers that is copied to the device, with a WEFT_INLINE call operator. These are the loops:
//
//   LaunchMap<Out, In...>(loops, operands, fn)
//       Computes out = fn(in...), with any strides (map.h).
//   loops.ForEach(n, cost, body)
//       Calls body(i). One call handles about `cost` elements.
//   loops.Rows(rows, n, body)
//       Calls body(group, row). The threads of a group share a row of about n elements (group.h).
//   LaunchReduction(loops, shape, reduction)
//       Reduces the middle of three dims (reduction.h).
//   loops.Tiles(tiles, cost, bytes, body)
//       Calls body(group, tile, memory), where `memory` is `bytes` of the group's own fast memory.
//
// And these support them:
//
//   loops.Scratch<T>(n), loops.Table(vector)
//       Return temporary memory, or a vector's copy, on the device. Its get() gives the address.
//   loops.SortRows(keys, rows, n, k, bits, order)
//       Sets order[row * n + j], for j < k, to the flat position of the row's j-th smallest key.
//       The sort is stable, and the keys must be below 2^bits.
//   loops.CheckIndices(index, count, range)
//       Reports an index that is out of range (IndexRange).
//   loops.Reach(tensor)
//       Lets the loops use a tensor of another Device.

#include <string_view>

#include "weft/kernels/cost.h"
#include "weft/kernels/device.h"
#include "weft/kernels/kernel_args.h"
#include "weft/kernels/portable/host_loops.h"
#include "weft/kernels/portable/map.h"
#include "weft/kernels/portable/philox.h"
#include "weft/kernels/portable/reduction.h"
#include "weft/kernels/portable/rows.h"
#include "weft/kernels/portable/scalar_math.h"
