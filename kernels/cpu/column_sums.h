#pragma once

#include <algorithm>

#include "weft/kernels/cpu/float_array.h"

namespace weft::kernels {

// The sums of up to kBlock columns over any number of rows. A few rows at a time are added in
// f32, and those sums in f64, so the error does not grow with the number of rows.
class ColumnSums {
 public:
  ColumnSums(const simd::Maps& maps, int64_t columns)
      : add_(maps.binary[static_cast<int>(BinaryFn::kAdd)]), columns_(columns) {
    std::fill_n(recent_.values, columns, 0.0F);
    std::fill_n(totals_, columns, 0.0);
  }

  void Add(const float* row) {
    add_(recent_.values, row, recent_.values, columns_);
    if (++rows_ % kRecentRows != 0) return;
    for (int64_t c = 0; c < columns_; ++c) totals_[c] += std::exchange(recent_.values[c], 0.0F);
  }

  // The sums times `scale`. No row may be added afterwards.
  const float* Finish(double scale) {
    for (int64_t c = 0; c < columns_; ++c) {
      recent_.values[c] = static_cast<float>((totals_[c] + recent_.values[c]) * scale);
    }
    return recent_.values;
  }

 private:
  static constexpr int64_t kRecentRows = 64;

  Block recent_;
  double totals_[kBlock];
  simd::BinaryLoop add_;
  int64_t columns_, rows_ = 0;
};

}  // namespace weft::kernels
