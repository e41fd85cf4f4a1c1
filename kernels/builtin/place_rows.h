#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct PlaceRow {
  const T* rows;
  const int64_t* places;
  T* out;
  int64_t count, capacity, width;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const int64_t place = places[row];
    if (place < 0 || place >= capacity) return;
    MapLine(
        group, width, LineAt(out + (row / count * capacity + place) * width),
        [](int64_t, T value) { return value; }, LineAt(rows + row * width));
  }
};

// Sets out[b, places[b, i]] = rows[b, i], where `rows` is [batch, count, width] and `out` is
// [batch, capacity, width]. The places are i64, and those of one b must differ. A row whose
// place is -1 is left out.
struct PlaceRows {
  static constexpr std::string_view kName = "place_rows";

  const Tensor &rows, &places;
  const char* op;  // The error for a place outside `out` names this.
  const Tensor& out;

  Cost cost() const { return OnePassOver(rows, places, rows); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    loops.CheckIndices(places.data<int64_t>(), places.elements(), {0, out.size(1), op, -1});
    VisitBits(out.dtype(), [&]<typename T>(T) {
      loops.Rows(places.elements(), out.size(2),
                 PlaceRow<T>{rows.data<T>(), places.data<int64_t>(), out.data<T>(), rows.size(1),
                             out.size(1), out.size(2)});
    });
  }
};

}  // namespace weft::kernels
