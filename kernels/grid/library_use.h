#pragma once

#include <compare>
#include <string>
#include <vector>

#include "weft/kernels/grid/fused_attention.h"
#include "weft/kernels/grid/gemm.h"

namespace weft::kernels {

// A kind of call that weft makes to one of NVIDIA's libraries, whatever its sizes.
struct LibraryUse {
  enum class Call : uint8_t { kProduct, kAttention, kAttentionGrad };

  static LibraryUse Of(const Gemm& gemm);
  static LibraryUse Of(const FusedAttentionShape& shape);
  // Returns every kind that weft can ask for.
  static std::vector<LibraryUse> All();

  Call call;
  DType dtype;
  bool bias = false;
  // These two are for products.
  bool wide_result = false, accumulate = false;
  // The rest are for attention.
  bool causal = false, window = false, bottom_right = false, ragged = false;

  friend auto operator<=>(const LibraryUse&, const LibraryUse&) = default;
};

// Whether WEFT_CUDNN is anything but 0.
bool WantsCudnn();

// Returns words such as "cuDNN's bf16 attention (causal, ragged)".
std::string format_as(const LibraryUse& use);

}  // namespace weft::kernels
