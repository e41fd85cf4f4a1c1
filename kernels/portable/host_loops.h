#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <memory>
#include <vector>

#include "weft/kernels/kernel_args.h"
#include "weft/kernels/portable/group.h"
#include "weft/kernels/portable/layout.h"

namespace weft::kernels {

// Throws the error that IndexRange describes.
[[noreturn]] void FailIndex(const char* op, int64_t index, int64_t size);

// Runs the loops that kernel.h describes on the host's threads. Results do not depend on how
// `parallel_for` divides the work.
class HostLoops {
 public:
  using Range = absl::FunctionRef<void(int64_t begin, int64_t end)>;
  // Covers [0, n) with calls of `range`, and waits for them. Each call should get at least `grain`
  // items.
  using ParallelFor = std::function<void(int64_t n, int64_t grain, Range range)>;

  explicit HostLoops(ParallelFor parallel_for) : parallel_for_(std::move(parallel_for)) {}

  template <typename Body>
  void Map(const Layout& layout, const Body& body) {
    ForEachRun(layout, [&](const Offsets& at, int64_t count) {
      body(SerialGroup{}, at, layout.strides[0], count);
    });
  }

  template <typename Body>
  void ForEach(int64_t n, int64_t cost, const Body& body) {
    Split(n, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }

  template <typename Body>
  void Rows(int64_t rows, int64_t n, const Body& body) {
    ForEach(rows, n, RowPerThread<Body>{body});
  }

  template <typename Body>
  void Tiles(int64_t tiles, int64_t cost, int64_t bytes, const Body& body) {
    Split(tiles, cost, [&](int64_t begin, int64_t end) {
      const auto memory = Scratch<std::byte>(bytes);
      for (int64_t tile = begin; tile < end; ++tile) body(SerialGroup{}, tile, memory.get());
    });
  }

  template <typename T>
  static std::unique_ptr<T[]> Scratch(int64_t n) {
    return n == 0 ? nullptr : std::make_unique_for_overwrite<T[]>(n);
  }

  template <typename T>
  struct Borrowed {
    const T* data;
    const T* get() const { return data; }
  };
  template <typename T>
  static Borrowed<T> Table(const std::vector<T>& entries) {
    return {entries.data()};
  }

  void SortRows(const uint64_t* keys, int64_t rows, int64_t n, int64_t k, int bits, int64_t* order);
  static void CheckIndices(const int64_t* index, int64_t count, const IndexRange& range);
  static void Reach(const Tensor& /*tensor*/) {}

  // Calls `run` for stretches of lines that together cover the layout.
  void ForEachRun(const Layout& layout,
                  absl::FunctionRef<void(const Offsets& at, int64_t count)> run);

 private:
  void Split(int64_t n, int64_t cost, Range range);

  ParallelFor parallel_for_;
};

}  // namespace weft::kernels
