#pragma once

#include <vector>

#include "weft/kernels/builtin/chunks.h"
#include "weft/kernels/portable/group.h"
#include "weft/kernels/portable/layout.h"

namespace weft::kernels {

// Any number of strided copies, which one kernel carries out.
class BoxCopies {
 public:
  // Operand 0 of the layout is `to`.
  void Add(const Layout& layout, DType dtype, const void* from, void* to) {
    if (layout.elements == 0) return;
    VisitBits(dtype, [&]<typename T>(T) {
      boxes_.push_back({chunks_, Pieces(layout, kPacketWidth<true, T>), sizeof(T), from, to});
    });
    chunks_ += CeilDiv(boxes_.back().pieces.count, kChunkPackets);
  }

  template <typename Loops>
  void Launch(Loops& loops) const {
    const auto table = loops.Table(boxes_);
    loops.Rows(chunks_, 4 * kChunkPackets, CopyChunk{table.get(), std::ssize(boxes_)});
  }

  struct Entry {
    int64_t first_chunk;
    Pieces pieces;
    int element_bytes;
    const void* from;
    void* to;
  };

  struct CopyChunk {
    const Entry* table;
    int64_t entries;

    template <typename Group>
    WEFT_INLINE void operator()(const Group& group, int64_t chunk) const {
      const Entry& box = EntryOf(table, entries, chunk);
      const int64_t first = (chunk - box.first_chunk) * kChunkPackets;
      switch (box.element_bytes) {
        case 1:
          return Copy<uint8_t>(group, box, first);
        case 2:
          return Copy<uint16_t>(group, box, first);
        case 4:
          return Copy<uint32_t>(group, box, first);
        default:
          return Copy<uint64_t>(group, box, first);
      }
    }

    template <typename T, typename Group>
    WEFT_INLINE static void Copy(const Group& group, const Entry& box, int64_t first) {
      const Offsets strides = box.pieces.layout.strides[0];
      const auto* from = static_cast<const T*>(box.from);
      auto* to = static_cast<T*>(box.to);
      group.ForEach(Least(box.pieces.count - first, kChunkPackets), [&](int64_t i) {
        const Pieces::Piece piece = box.pieces.Get<2>(first + i);
        const auto count = static_cast<int>(piece.count);
        Store(Load<kPacketWidth<true, T>>(LineAt(from + piece.at.of[1], strides.of[1]), 0, count),
              LineAt(to + piece.at.of[0], strides.of[0]), 0, count);
      });
    }
  };

 private:
  static constexpr int64_t kChunkPackets = 1024;

  std::vector<Entry> boxes_;
  int64_t chunks_ = 0;
};

}  // namespace weft::kernels
