#include <algorithm>
#include <cmath>

#include "oracle.h"

namespace weft::testing {
namespace {

using Call = const OracleCall&;
using Index = const Dims&;

Array Reshaped(const Array& x, const Shape& shape) { return {shape, x.dtype, x.values}; }

// Dim d of the result is dim order[d] of `x`.
Array Permuted(const Array& x, const Dims& order) {
  Shape shape = x.shape;
  for (int dim = 0; dim < order.size(); ++dim) shape[dim] = x.shape[static_cast<int>(order[dim])];
  return Tabulate(shape, [&](Index i) {
    Dims from = i;
    for (int dim = 0; dim < i.size(); ++dim) from[static_cast<int>(order[dim])] = i[dim];
    return At(x, from);
  });
}

Array Part(const Array& x, int dim, int64_t start, int64_t length, int64_t step = 1) {
  return Tabulate(x.shape.With(dim, length),
                  [&](Index i) { return At(x, i.With(dim, start + i[dim] * step)); });
}

// A dim of size 0 gives one empty piece.
Arrays PiecesOf(const Array& x, int dim, int64_t length) {
  Arrays pieces;
  for (int64_t start = 0; start < x.shape[dim] || pieces.empty(); start += length) {
    pieces.push_back(Part(x, dim, start, std::min(length, x.shape[dim] - start)));
  }
  return pieces;
}

Arrays ReshapeOracle(Call c) {
  Shape shape = c.s.DimList("shape");
  for (int64_t& size : shape) {
    if (size == -1) size = c.in[0].shape.product() / -shape.product();
  }
  return {Reshaped(c.in[0], shape)};
}

Arrays FlattenOracle(Call c) {
  const Shape& shape = c.in[0].shape;
  const int first = c.Dim(shape.size(), "start_dim"), end = c.Dim(shape.size(), "end_dim") + 1;
  return {Reshaped(c.in[0], shape.Slice(0, first)
                                .Then({shape.Slice(first, end).product()})
                                .Then(shape.Slice(end, shape.size())))};
}

Arrays TransposeOracle(Call c) {
  const int ndim = c.in[0].shape.size();
  Dims order;
  for (int dim = 0; dim < ndim; ++dim) order.push_back(dim);
  if (ndim > 0) std::swap(order[c.Dim(ndim, "dim0")], order[c.Dim(ndim, "dim1")]);
  return {Permuted(c.in[0], order)};
}

Arrays SqueezeOracle(Call c) {
  Shape shape;
  for (int dim = 0; dim < c.in[0].shape.size(); ++dim) {
    const int64_t size = c.in[0].shape[dim];
    if (size != 1 || (c.s.Has("dim") && dim != c.Dim())) shape.push_back(size);
  }
  return {Reshaped(c.in[0], shape)};
}

auto Triangle(bool lower) {
  return [=](Call c) -> Arrays {
    return {Tabulate(c.in[0].shape, [&](Index i) {
      const int64_t above = i.back() - i[i.size() - 2] - c.s.Integer("diagonal");
      return (lower ? above <= 0 : above >= 0) ? At(c.in[0], i) : 0;
    })};
  };
}

Arrays SliceOracle(Call c) {
  const int64_t size = c.in[0].shape[c.Dim()], step = c.s.Integer("step");
  const auto bound = [&](std::string_view key, int64_t none) {
    const int64_t given = c.s.Has(key) ? c.s.Integer(key) : none;
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t start = bound("start", 0), end = std::max(bound("end", size), start);
  return {Part(c.in[0], c.Dim(), start, (end - start + step - 1) / step, step)};
}

Arrays SelectOracle(Call c) {
  const Shape& shape = c.in[0].shape;
  const int64_t index = c.s.Integer("index");
  const Array part = Part(c.in[0], c.Dim(), index < 0 ? index + shape[c.Dim()] : index, 1);
  return {Reshaped(part, shape.Without(c.Dim()))};
}

Arrays UpdateSliceOracle(Call c) {
  const int dim = c.Dim();
  return {Tabulate(c.in[0].shape, [&](Index i) {
    const int64_t at = i[dim] - c.s.Integer("start");
    return at >= 0 && at < c.in[1].shape[dim] ? At(c.in[1], i.With(dim, at)) : At(c.in[0], i);
  })};
}

Arrays SplitOracle(Call c) {
  const std::vector<int64_t> sizes = c.s.Integers("split_size");
  if (sizes.size() == 1) return PiecesOf(c.in[0], c.Dim(), sizes[0]);
  Arrays pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    pieces.push_back(Part(c.in[0], c.Dim(), start, size));
    start += size;
  }
  return pieces;
}

Arrays ChunkOracle(Call c) {
  const int64_t chunks = c.s.Integer("chunks");
  return PiecesOf(c.in[0], c.Dim(), (c.in[0].shape[c.Dim()] + chunks - 1) / chunks);
}

Arrays CatOracle(Call c) {
  const int dim = c.Dim();
  Shape shape = c.in[0].shape.With(dim, 0);
  for (const Array& piece : c.in) shape[dim] += piece.shape[dim];
  return {Tabulate(shape, [&](Index i) {
    int64_t at = i[dim];
    auto piece = c.in.begin();
    while (at >= piece->shape[dim]) at -= piece++->shape[dim];
    return At(*piece, i.With(dim, at));
  })};
}

Arrays StackOracle(Call c) {
  const int dim = c.Dim(c.in[0].shape.size() + 1);
  return {Tabulate(c.in[0].shape.Inserting(dim, std::ssize(c.in)),
                   [&](Index i) { return At(c.in[i[dim]], i.Without(dim)); })};
}

Arrays PadOracle(Call c) {
  const Dims pad = c.s.DimList("pad");
  Shape shape = c.in[0].shape;
  for (int side = 0; side < pad.size(); ++side) shape[shape.size() - 1 - side / 2] += pad[side];
  return {Tabulate(shape, [&](Index i) {
    Dims from = i;
    for (int pair = 0, dim = i.size() - 1; pair < pad.size(); pair += 2, --dim) {
      from[dim] -= pad[pair];
      if (from[dim] < 0 || from[dim] >= c.in[0].shape[dim]) return c.s.Real("value");
    }
    return At(c.in[0], from);
  })};
}

Arrays FlipOracle(Call c) {
  const Array& x = c.in[0];
  return {Tabulate(x.shape, [&](Dims i) {
    for (const int64_t listed : c.s.DimList("dims")) {
      const int dim = NormalizeDim(listed, x.shape.size(), "flip");
      i[dim] = x.shape[dim] - 1 - i[dim];
    }
    return At(x, i);
  })};
}

Array Rolled(const Array& x, int dim, int64_t shift) {
  return Tabulate(x.shape, [&](Index i) {
    const int64_t from = (i[dim] - shift) % x.shape[dim];
    return At(x, i.With(dim, from < 0 ? from + x.shape[dim] : from));
  });
}

Arrays RollOracle(Call c) {
  const Dims shifts = c.s.DimList("shifts"), dims = c.s.DimList("dims");
  Array x = c.in[0];
  if (dims.empty())
    return {Reshaped(Rolled(Reshaped(x, {x.shape.product()}), 0, shifts[0]), x.shape)};
  for (int i = 0; i < dims.size(); ++i) {
    x = Rolled(x, NormalizeDim(dims[i], x.shape.size(), "roll"), shifts[i]);
  }
  return {x};
}

Arrays RepeatOracle(Call c) {
  Shape shape = c.s.DimList("repeats");
  const Shape one = Shape::Filled(shape.size() - c.in[0].shape.size(), 1).Then(c.in[0].shape);
  for (int dim = 0; dim < shape.size(); ++dim) shape[dim] *= one[dim];
  return {Tabulate(shape, [&](Dims i) {
    for (int dim = 0; dim < i.size(); ++dim) i[dim] %= one[dim];
    return At(c.in[0], i);
  })};
}

Arrays OneHotOracle(Call c) {
  const auto is_hot = [&](Index i) {
    return std::lround(At(c.in[0], i.Without(i.size() - 1))) == i.back();
  };
  return {Tabulate(c.in[0].shape.Then({c.s.Integer("num_classes")}), is_hot, DType::kI64)};
}

Arrays BincountOracle(Call c) {
  const bool weighted = c.in.size() == 2;
  Array counts = Tabulate(
      {c.s.Integer("minlength")}, [](Index) { return 0; }, weighted ? DType::kF64 : DType::kI64);
  for (size_t i = 0; i < c.in[0].values.size(); ++i) {
    counts.values[std::lround(c.in[0].values[i])] += weighted ? c.in[1].values[i] : 1;
  }
  return {counts};
}

Arrays EmbeddingOracle(Call c) {
  return {Tabulate(c.in[1].shape.Then({c.in[0].shape[1]}), [&](Index i) {
    return At(c.in[0], {std::lround(At(c.in[1], i.Without(i.size() - 1))), i.back()});
  })};
}

// Returns the element of the first input that the second names for element i of the picked tensor.
// The indices are one for each element, or else one for each position along the dim.
Dims Indexed(Call c, Index i, bool by_element) {
  return i.With(c.Dim(), std::lround(by_element ? At(c.in[1], i) : c.in[1].values[i[c.Dim()]]));
}

auto Picking(bool by_element) {
  return [=](Call c) -> Arrays {
    const Shape shape = by_element ? c.in[1].shape : c.in[0].shape.With(c.Dim(), c.in[1].shape[0]);
    return {Tabulate(shape, [&](Index i) { return At(c.in[0], Indexed(c, i, by_element)); })};
  };
}

auto Adding(bool by_element) {
  return [=](Call c) -> Arrays {
    Array sums = c.in[0];
    const Array& source = c.in[2];
    for (int64_t i = 0; i < source.shape.product(); ++i) {
      const Dims target = Indexed(c, IndexAt(source.shape, i), by_element);
      sums.values[PositionOf(sums.shape, target)] += source.values[i];
    }
    return {sums};
  };
}

}  // namespace

Oracles ShapeOracles() {
  return {
      {"reshape", ReshapeOracle},
      {"flatten", FlattenOracle},
      {"transpose", TransposeOracle},
      {"permute", [](Call c) { return Arrays{Permuted(c.in[0], c.s.DimList("dims"))}; }},
      {"squeeze", SqueezeOracle},
      {"unsqueeze",
       [](Call c) -> Arrays {
         const Shape& shape = c.in[0].shape;
         return {Reshaped(c.in[0], shape.Inserting(c.Dim(shape.size() + 1), 1))};
       }},
      {"expand",
       [](Call c) -> Arrays {
         return {Tabulate(c.s.DimList("size"), [&](Index i) { return At(c.in[0], i); })};
       }},
      {"tril", Triangle(/*lower=*/true)},
      {"triu", Triangle(/*lower=*/false)},
      {"slice", SliceOracle},
      {"narrow",
       [](Call c) -> Arrays {
         return {Part(c.in[0], c.Dim(), c.s.Integer("start"), c.s.Integer("length"))};
       }},
      {"select", SelectOracle},
      {"update_slice", UpdateSliceOracle},
      {"split", SplitOracle},
      {"chunk", ChunkOracle},
      {"cat", CatOracle},
      {"stack", StackOracle},
      {"pad", PadOracle},
      {"flip", FlipOracle},
      {"roll", RollOracle},
      {"repeat", RepeatOracle},
      {"one_hot", OneHotOracle},
      {"bincount", BincountOracle},
      {"embedding", EmbeddingOracle},
      {"index_select", Picking(/*by_element=*/false)},
      {"gather", Picking(/*by_element=*/true)},
      {"index_add", Adding(/*by_element=*/false)},
      {"scatter_add", Adding(/*by_element=*/true)},
  };
}

}  // namespace weft::testing
