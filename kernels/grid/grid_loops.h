#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <string_view>
#include <vector>

#include "weft/kernels/grid/bad_index.h"
#include "weft/kernels/grid/block_group.h"
#include "weft/kernels/kernel_args.h"
#include "weft/kernels/portable/layout.h"

// A Backend is a GPU, or something that behaves like one. Its calls are ordered on one stream:
//
//   Launch(grid, program)          calls program(thread) on every thread (block_group.h)
//   max_blocks()                   returns enough blocks to fill the device
//   Allocate(bytes), Free(data)    manage memory that is not counted as tensors' memory
//   Upload(host, device, bytes)    copies from host memory, which may be reused on return
//   SortPairs(pairs)               sorts stably
//   Multiply(gemm)                 returns false if the library has no algorithm for the product
//   Attend(fused_attention)        returns false if the library cannot run that shape
//   Download(device, host, bytes)  waits for the stream, and copies to host memory
//   Reach(tensor)                  lets kernels use another Device's tensor
//   bad_index()                    returns the flag of bad_index.h
namespace weft::kernels {

struct Grid {
  int blocks, threads;
  int64_t memory_bytes = 0;
};

struct SortablePairs {
  const uint64_t* keys;
  const int64_t* values;
  uint64_t* sorted_keys;
  int64_t* sorted_values;
  int64_t count;
  int bits;  // Keys are below 2^bits.
};

namespace programs {

template <typename Body>
struct EachItem {
  static constexpr bool kUsesBarriers = false;

  int64_t n;
  Body body;

  template <typename Thread>
  WEFT_INLINE void operator()(const Thread& thread) const {
    const int64_t step = int64_t{thread.blocks()} * thread.lanes();
    for (int64_t i = int64_t{thread.block()} * thread.lanes() + thread.lane(); i < n; i += step) {
      body(i);
    }
  }
};

template <typename Body>
struct EachRow {
  static constexpr bool kUsesBarriers = true;

  int64_t rows;
  Body body;

  template <typename Thread>
  WEFT_INLINE void operator()(const Thread& thread) const {
    for (int64_t row = thread.block(); row < rows; row += thread.blocks()) {
      body(BlockGroup<Thread>{thread}, row);
    }
  }
};

template <typename Body>
struct EachTile {
  static constexpr bool kUsesBarriers = true;

  int64_t tiles;
  Body body;

  template <typename Thread>
  WEFT_INLINE void operator()(const Thread& thread) const {
    for (int64_t tile = thread.block(); tile < tiles; tile += thread.blocks()) {
      body(BlockGroup<Thread>{thread}, tile, thread.memory());
      thread.Sync();
    }
  }
};

// A group of one thread, whose line is no longer than a packet.
struct PacketGroup {
  static constexpr bool kVectors = true;

  template <typename Fn>
  WEFT_INLINE void ForEach(int64_t /*one*/, const Fn& fn) const {
    fn(0);
  }
};

template <typename Body>
struct MapPiece {
  Pieces pieces;
  Body body;

  WEFT_INLINE void operator()(int64_t number) const {
    const Pieces::Piece piece = pieces.Get<Body::kOperands>(number);
    body(PacketGroup{}, piece.at, pieces.layout.strides[0], piece.count);
  }
};

struct Positions {
  int64_t* positions;
  WEFT_INLINE void operator()(int64_t i) const { positions[i] = i; }
};

struct RowsOf {
  const int64_t* positions;
  uint64_t* rows;
  int64_t n;
  WEFT_INLINE void operator()(int64_t i) const { rows[i] = positions[i] / n; }
};

}  // namespace programs

// Runs the loops that kernel.h describes on a grid of blocks. Grids are capped and stride over the
// work with 64-bit indices, and empty work launches nothing.
template <typename Backend>
class GridLoops {
 public:
  struct Release {
    Backend* backend;
    void operator()(void* data) const { backend->Free(data); }
  };
  template <typename T>
  using Buffer = std::unique_ptr<T, Release>;

  explicit GridLoops(Backend& backend) : backend_(&backend) {}

  Backend& backend() const { return *backend_; }

  // Runs the kernel's fast body if it has one that takes the call, and otherwise its portable body.
  template <typename Kernel>
  void Run(const Kernel& kernel) {
    if constexpr (requires { &Kernel::fast_on_gpu; }) {
      if (kernel.fast_on_gpu()) return kernel.RunOnGpu(*this);
    }
    kernel.Portable(*this);
  }

  template <typename Body>
  void Map(const Layout& layout, const Body& body) {
    const Pieces pieces(layout, Body::kWidth);
    ForEach(pieces.count, 1, programs::MapPiece<Body>{pieces, body});
  }

  template <typename Body>
  void ForEach(int64_t n, int64_t /*cost*/, const Body& body) {
    if (n == 0) return;
    backend_->Launch({Blocks(CeilDiv(n, kThreads)), kThreads}, programs::EachItem<Body>{n, body});
  }

  template <typename Body>
  void Rows(int64_t rows, int64_t n, const Body& body) {
    if (rows == 0) return;
    constexpr int64_t kElementsPerThread = 16;
    const int64_t warps =
        std::clamp<int64_t>(CeilDiv(n, kElementsPerThread * kWarpSize), 1, kMaxWarps);
    backend_->Launch({Blocks(rows), static_cast<int>(warps) * kWarpSize},
                     programs::EachRow<Body>{rows, body});
  }

  template <typename Body>
  void Tiles(int64_t tiles, int64_t /*cost*/, int64_t bytes, const Body& body) {
    if (tiles == 0) return;
    backend_->Launch({Blocks(tiles), kThreads, bytes}, programs::EachTile<Body>{tiles, body});
  }

  template <typename T>
  Buffer<T> Scratch(int64_t n) {
    return {n == 0 ? nullptr : static_cast<T*>(backend_->Allocate(n * sizeof(T))), {backend_}};
  }

  template <typename T>
  Buffer<T> Table(const std::vector<T>& entries) {
    Buffer<T> table = Scratch<T>(entries.size());
    if (table) backend_->Upload(entries.data(), table.get(), entries.size() * sizeof(T));
    return table;
  }

  // It sorts all the keys together and then, stably, by row. That is as fast for one long row as
  // for many short ones.
  void SortRows(const uint64_t* keys, int64_t rows, int64_t n, int64_t /*k*/, int bits,
                int64_t* order) {
    const int64_t count = rows * n;
    const auto sorted_keys = Scratch<uint64_t>(count);
    const auto positions = Scratch<int64_t>(count);
    int64_t* unsorted = rows == 1 ? positions.get() : order;
    int64_t* by_key = rows == 1 ? order : positions.get();
    ForEach(count, 1, programs::Positions{unsorted});
    backend_->SortPairs({keys, unsorted, sorted_keys.get(), by_key, count, bits});
    if (rows == 1) return;
    const auto row_keys = Scratch<uint64_t>(count);
    ForEach(count, 1, programs::RowsOf{by_key, row_keys.get(), n});
    const auto row_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(rows - 1)));
    backend_->SortPairs({row_keys.get(), by_key, sorted_keys.get(), order, count, row_bits});
  }

  void CheckIndices(const int64_t* index, int64_t count, const IndexRange& range) {
    if (count == 0) return;
    BadIndex report = {.found = true, .size = range.global_size};
    std::string_view(range.op).copy(report.op, sizeof(report.op) - 1);
    LaunchReduction(
        *this, Middle{1, count, 1},
        FindBadIndex{{/*largest=*/false}, index, report, backend_->bad_index(), range.lowest});
  }

  void Reach(const Tensor& tensor) { backend_->Reach(tensor); }

 private:
  static constexpr int kThreads = 256;

  int Blocks(int64_t wanted) const {
    return static_cast<int>(std::min<int64_t>(wanted, backend_->max_blocks()));
  }

  Backend* backend_;
};

}  // namespace weft::kernels
