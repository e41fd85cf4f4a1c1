#include "weft/kernels/cpu/float_array.h"

#include <cstring>

namespace weft::kernels {

void FloatArray::Gather(int64_t at, int64_t n, float* out, int64_t stride) const {
  if (n == 0) return;
  auto* const halves = reinterpret_cast<uint16_t*>(data_);
  if (stride == 0) {
    Gather(at, 1, out, 1);
    maps_.fill(out[0], out, n);
  } else if (InPlace(stride)) {
    std::memcpy(out, Address(at), n * sizeof(float));
  } else if (dtype_ == DType::kF32) {
    for (int64_t i = 0; i < n; ++i) out[i] = *Address(at + i * stride);
  } else if (stride == 1) {
    maps_.copy_rows(dtype_, halves + at, n, out, n, /*rows=*/1, n);
  } else {
    ForBlocks(0, n, [&](int64_t start, int64_t count) {
      uint16_t packed[kBlock];
      for (int64_t i = 0; i < count; ++i) packed[i] = halves[at + (start + i) * stride];
      maps_.copy_rows(dtype_, packed, count, out + start, count, /*rows=*/1, count);
    });
  }
}

void FloatArray::Scatter(int64_t at, int64_t n, const float* values, int64_t stride) const {
  if (n == 0) return;
  auto* const halves = reinterpret_cast<uint16_t*>(data_);
  if (InPlace(stride)) {
    std::memcpy(Address(at), values, n * sizeof(float));
  } else if (dtype_ == DType::kF32) {
    for (int64_t i = 0; i < n; ++i) *Address(at + i * stride) = values[i];
  } else if (stride == 1) {
    maps_.narrow(dtype_, values, data_ + at * SizeOf(dtype_), n);
  } else if (dtype_ == DType::kBool) {
    for (int64_t i = 0; i < n; ++i) data_[at + i * stride] = std::byte{values[i] != 0};
  } else {
    ForBlocks(0, n, [&](int64_t start, int64_t count) {
      uint16_t packed[kBlock];
      maps_.narrow(dtype_, values + start, packed, count);
      for (int64_t i = 0; i < count; ++i) halves[at + (start + i) * stride] = packed[i];
    });
  }
}

void FloatArray::ReadMatrix(int64_t at, int64_t rows, int64_t columns, int64_t row_stride,
                            int64_t column_stride, float* out, int64_t out_row) const {
  if (column_stride == 1) {
    return maps_.copy_rows(dtype_, data_ + at * SizeOf(dtype_), row_stride, out, out_row, rows,
                           columns);
  }
  if (row_stride != 1) {
    for (int64_t r = 0; r < rows; ++r) {
      Gather(at + r * row_stride, columns, out + r * out_row, column_stride);
    }
    return;
  }
  // It is stored by columns, and is turned a tile at a time.
  constexpr int64_t kTileColumns = 16, kTileRows = kBlock / kTileColumns;
  for (int64_t c = 0; c < columns; c += kTileColumns) {
    const int64_t width = std::min(kTileColumns, columns - c);
    for (int64_t r = 0; r < rows; r += kTileRows) {
      const int64_t height = std::min(kTileRows, rows - r), corner = at + r + c * column_stride;
      float* const to = out + r * out_row + c;
      if (dtype_ == DType::kF32) {
        maps_.transpose(Address(corner), column_stride, to, out_row, width, height);
      } else {
        Block tile;
        ReadMatrix(corner, width, height, column_stride, 1, tile.values, kTileRows);
        maps_.transpose(tile.values, kTileRows, to, out_row, width, height);
      }
    }
  }
}

}  // namespace weft::kernels
