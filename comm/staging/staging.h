#pragma once

#include <span>
#include <vector>

#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/device.h"

namespace weft::internal {

// One round of a collective stages at most this many bytes.
inline constexpr int64_t kStagingBytes = int64_t{32} << 20;

// Provides contiguous buffers for strided views, for transports that move only plain buffers. A
// round asks for its buffers, calls Pack, moves the data and calls Unpack. The next round reuses
// the memory.
class Staging {
 public:
  explicit Staging(Device& device) : device_(device) {}

  // Returns a buffer that is valid for this round only.
  Tensor Buffer(const Shape& shape, DType dtype);

  // These return a contiguous tensor that holds `views`, which have one shape, one after the other
  // as `dtype`. Pack fills an outgoing tensor, and Unpack copies an incoming one to its views.
  // Where the views already have that layout, the result is their own memory.
  Tensor Outgoing(std::span<const Tensor> views, DType dtype);
  Tensor Incoming(std::span<const Tensor> views, DType dtype);
  Tensor Outgoing(const Tensor& view) { return Outgoing({&view, 1}, view.dtype()); }
  Tensor Incoming(const Tensor& view) { return Incoming({&view, 1}, view.dtype()); }

  void Pack() { Flush(packs_); }
  // Ends the round.
  void Unpack() {
    Flush(unpacks_);
    used_ = 0;
  }
  bool in_use() const { return used_ > 0; }

 private:
  Tensor ContiguousBuffer(std::span<const Tensor> views, DType dtype, bool outgoing);
  void Flush(std::vector<kernels::CopyPair>& copies);

  Device& device_;
  std::vector<Tensor> buffers_;
  size_t used_ = 0;
  std::vector<kernels::CopyPair> packs_, unpacks_;
};

// Returns block `i` of a contiguous tensor that holds blocks of this shape.
Tensor BlockOf(const Tensor& blocks, const Shape& shape, int64_t i);

}  // namespace weft::internal
