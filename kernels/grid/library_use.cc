#include "weft/kernels/grid/library_use.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

namespace weft::kernels {

LibraryUse LibraryUse::Of(const Gemm& gemm) {
  return {Call::kProduct, gemm.shape.dtype, gemm.bias != nullptr, gemm.shape.wide_result,
          gemm.accumulate};
}

LibraryUse LibraryUse::Of(const FusedAttentionShape& shape) {
  return {.call = shape.backward ? Call::kAttentionGrad : Call::kAttention,
          .dtype = shape.dtype,
          .bias = shape.has_bias,
          .causal = shape.band.ahead == 0,
          .window = shape.band.behind != AttentionBand::kOpen,
          .bottom_right = shape.band.bottom_right,
          .ragged = shape.ragged};
}

std::vector<LibraryUse> LibraryUse::All() {
  std::vector<LibraryUse> all;
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kBF16, DType::kF16}) {
    const bool narrow = Widened(dtype) != dtype;
    for (int bits = 0; bits < 8; ++bits) {
      const auto bit = [&](int i) { return (bits >> i & 1) != 0; };
      const LibraryUse use = {Call::kProduct, dtype, bit(0), bit(1), bit(2)};
      if ((narrow || !use.wide_result) && !(use.bias && use.accumulate)) all.push_back(use);
    }
    for (int bits = 0; narrow && bits < 64; ++bits) {
      const auto bit = [&](int i) { return (bits >> i & 1) != 0; };
      const LibraryUse use = {.call = bit(0) ? Call::kAttentionGrad : Call::kAttention,
                              .dtype = dtype,
                              .bias = bit(1),
                              .causal = bit(2),
                              .window = bit(3),
                              .bottom_right = bit(4),
                              .ragged = bit(5)};
      if (use.bottom_right && !use.causal) continue;
      if (!use.bias || !(use.bottom_right || use.ragged)) all.push_back(use);
    }
  }
  return all;
}

bool WantsCudnn() {
  const char* wanted = std::getenv("WEFT_CUDNN");
  return wanted == nullptr || std::string_view(wanted) != "0";
}

std::string format_as(const LibraryUse& use) {
  std::vector<std::string_view> traits;
  for (const auto& [has, word] : {std::pair(use.bias, "bias"),
                                  {use.wide_result, "f32 result"},
                                  {use.accumulate, "accumulating"},
                                  {use.causal, "causal"},
                                  {use.window, "window"},
                                  {use.bottom_right, "bottom right"},
                                  {use.ragged, "ragged"}}) {
    if (has) traits.emplace_back(word);
  }
  if (traits.empty()) traits.emplace_back("plain");
  constexpr std::string_view kCalls[] = {"product", "attention", "attention gradient"};
  return fmt::format("{}'s {} {} ({})",
                     use.call == LibraryUse::Call::kProduct ? "cuBLASLt" : "cuDNN", use.dtype,
                     kCalls[static_cast<int>(use.call)], fmt::join(traits, ", "));
}

}  // namespace weft::kernels
