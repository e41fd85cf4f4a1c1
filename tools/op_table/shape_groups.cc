#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/ops/counting.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/tools/op_table/groups.h"

namespace weft::op_table {
namespace {

int64_t SizeAlong(std::string_view op, const DTensor& x, const Settings& s) {
  return x.size(internal::CheckDim(op, x, s.Dim()));
}

// The key `start`, which counts from the end if it is negative.
int64_t StartAlong(std::string_view op, const DTensor& x, const Settings& s) {
  const int64_t start = s.Has("start") ? s.Integer("start") : 0;
  return start < 0 ? start + SizeAlong(op, x, s) : start;
}

DTensors CallTranspose(Inputs in, const Settings& s) {
  if (!s.Has("dims")) return {Transpose(in[0], s.Dim("dim0"), s.Dim("dim1"))};
  const Dims dims = s.DimList("dims");
  if (dims.size() != 2) s.Refuse("dims", "two dims");
  return {Transpose(in[0], internal::CheckDim("transpose", in[0], dims[0]),
                    internal::CheckDim("transpose", in[0], dims[1]))};
}

DTensors CallSlice(Inputs in, const Settings& s) {
  return {Slice(in[0], s.Dim(), s.Has("start") ? s.Integer("start") : 0,
                s.Has("end") ? s.Integer("end") : std::numeric_limits<int64_t>::max(),
                s.Has("step") ? s.Integer("step") : 1)};
}

DTensors CallNarrow(Inputs in, const Settings& s) {
  const int64_t start = StartAlong("narrow", in[0], s), length = s.Integer("length");
  if (start < 0 || length < 0 || length > SizeAlong("narrow", in[0], s) - start) {
    Fail("narrow: {} elements from {} do not fit dim {} of {}", length, s.Text("start"), s.Dim(),
         in[0].spec());
  }
  return {Slice(in[0], s.Dim(), start, start + length)};
}

DTensors CallUpdateSlice(Inputs in, const Settings& s) {
  const int64_t start = StartAlong("update_slice", in[0], s);
  if (s.Has("end")) {
    const int64_t size = SizeAlong("update_slice", in[0], s), end = s.Integer("end");
    if (std::min(end < 0 ? end + size : end, size) - SizeAlong("update_slice", in[1], s) != start) {
      s.Refuse("end", "where the source ends");
    }
  }
  DTensor target = Clone(in[0]);
  UpdateSlice(target, s.Dim(), start, in[1]);
  return {target};
}

DTensors CallSplit(Inputs in, const Settings& s) {
  if (s.Text("split_size").find_first_of(",xX[(") == std::string::npos) {
    return Split(in[0], s.Integer("split_size"), s.Dim());
  }
  return SplitWithSizes(in[0], s.Integers("split_size"), s.Dim());
}

DTensors CallChunk(Inputs in, const Settings& s) {
  const int64_t chunks = s.Integer("chunks"), size = SizeAlong("chunk", in[0], s);
  if (chunks < 1) s.Refuse("chunks", "positive");
  return Split(in[0], size / chunks + (size % chunks != 0 ? 1 : 0), s.Dim());
}

DTensors CallPad(Inputs in, const Settings& s) {
  if (s.Text("mode") != "constant") s.Refuse("mode", "constant");
  return {Pad(in[0], s.Integers("pad"), s.Has("value") ? s.Number("value") : Scalar(0))};
}

IndexInput IndexOfDim(Specs in, const Settings& s) {
  const Shape shape = in[0].ndim() == 0 ? Shape{1} : in[0].shape();
  const int dim = s.Dim();
  // The op itself explains a dim that is out of range.
  if (dim < -shape.size() || dim >= shape.size()) return {1, 0};
  return {1, shape[dim < 0 ? dim + shape.size() : dim]};
}

// torch.embedding takes the weight first, and torch.nn.functional.embedding takes it second.
IndexInput IndexOfEmbedding(Specs in, const Settings&) {
  const int weight = in[0].ndim() != 2 || (IsInteger(in[0].dtype()) && IsFloat(in[1].dtype()));
  return {1 - weight, in[weight].ndim() == 0 ? 0 : in[weight].shape()[0]};
}

DTensors CallEmbedding(Inputs in, const Settings& s) {
  const int ids = IndexOfEmbedding(std::array{in[0].spec(), in[1].spec()}, s).input;
  return {Embedding(in[1 - ids], in[ids])};
}

constexpr Op kViews[] = {
    {"reshape view", "input", "shape|size|to",
     [](Inputs in, const Settings& s) { return DTensors{Reshape(in[0], s.DimList("shape"))}; }},
    {"flatten", "input", "start_dim=0 end_dim=-1",
     [](Inputs in, const Settings& s) {
       return DTensors{Flatten(in[0], s.Dim("start_dim"), s.Dim("end_dim"))};
     }},
    {"transpose t swapaxes", "input", "dim0=0 dim1=-1 dims=None", CallTranspose},
    {"permute", "input", "dims|dim|order",
     [](Inputs in, const Settings& s) { return DTensors{Permute(in[0], s.DimList("dims"))}; }},
    {"squeeze", "input", "dim|axis=None",
     [](Inputs in, const Settings& s) { return DTensors{Squeeze(in[0], s.OptionalDim())}; }},
    {"unsqueeze", "input", "dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{Unsqueeze(in[0], s.Dim())}; }},
    {"expand broadcast_to", "input", "size|shape|sizes",
     [](Inputs in, const Settings& s) { return DTensors{Expand(in[0], s.DimList("size"))}; }},
    {"tril", "input", "diagonal=0",
     [](Inputs in, const Settings& s) { return DTensors{Tril(in[0], s.Integer("diagonal"))}; }},
    {"triu", "input", "diagonal=0",
     [](Inputs in, const Settings& s) { return DTensors{Triu(in[0], s.Integer("diagonal"))}; }},
};

constexpr Op kSlices[] = {
    {"slice", "input", "dim|axis=0 start=None end|stop=None step=1", CallSlice},
    {"narrow", "input", "dim|axis start length", CallNarrow},
    {"select", "input", "dim|axis index",
     [](Inputs in, const Settings& s) {
       return DTensors{Select(in[0], s.Dim(), s.Integer("index"))};
     }},
    {"update_slice slice_scatter", "input src", "dim|axis=0 start=0 end=None", CallUpdateSlice},
    {"split split_with_sizes", "input",
     "split_size|split_size_or_sections|split_sizes|size|sizes|sections dim|axis=0", CallSplit},
    {"chunk", "input", "chunks dim|axis=0", CallChunk},
    {"cat concat concatenate", "tensors...", "dim|axis=0",
     [](Inputs in, const Settings& s) { return DTensors{Cat({in.begin(), in.end()}, s.Dim())}; }},
    {"stack", "tensors...", "dim|axis=0",
     [](Inputs in, const Settings& s) { return DTensors{Stack({in.begin(), in.end()}, s.Dim())}; }},
    {"pad constant_pad_nd", "input", "pad|padding value=0 mode=constant", CallPad},
    {"flip", "input", "dims|dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{Flip(in[0], s.DimList("dims"))}; }},
    {"roll", "input", "shifts|shift dims|dim|axis=None",
     [](Inputs in, const Settings& s) {
       return DTensors{Roll(in[0], s.DimList("shifts"), s.DimList("dims"))};
     }},
    {"repeat", "input", "repeats|size|sizes",
     [](Inputs in, const Settings& s) { return DTensors{Repeat(in[0], s.DimList("repeats"))}; }},
};

constexpr Op kIndexing[] = {
    {"embedding", "weight indices", "", CallEmbedding, IndexOfEmbedding},
    {"index_select", "input index", "dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{IndexSelect(in[0], s.Dim(), in[1])}; },
     IndexOfDim},
    {"index_add", "input index source", "dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{IndexAdd(in[0], s.Dim(), in[1], in[2])}; },
     IndexOfDim},
    {"gather", "input index", "dim|axis",
     [](Inputs in, const Settings& s) { return DTensors{Gather(in[0], s.Dim(), in[1])}; },
     IndexOfDim},
    {"scatter_add", "input index src", "dim|axis",
     [](Inputs in, const Settings& s) {
       return DTensors{ScatterAdd(in[0], s.Dim(), in[1], in[2])};
     },
     IndexOfDim},
};

constexpr Op kCounting[] = {
    {"one_hot", "input", "num_classes|classes",
     [](Inputs in, const Settings& s) { return DTensors{OneHot(in[0], s.Integer("num_classes"))}; },
     [](Specs, const Settings& s) { return IndexInput{0, s.Integer("num_classes")}; }},
    {"bincount", "input [weights]", "minlength|bins",
     [](Inputs in, const Settings& s) {
       return DTensors{Bincount(in[0], s.Integer("minlength"), Optional(in, 1))};
     },
     [](Specs, const Settings& s) { return IndexInput{0, s.Integer("minlength")}; }},
};

}  // namespace

std::vector<OpGroup> ShapeGroups() {
  return {
      {"Shapes",
       "A split stays wherever every rank keeps the same elements. Every kind of `Partial` passes "
       "through.",
       kViews},
      {"Cutting and joining",
       "Along a split dim, a rank receives the elements that it lacks; a slice with a step leaves "
       "a `Partial` instead. Every kind of `Partial` passes through.",
       kSlices},
      {"Indexing",
       "Reading a split dim, or adding at a split index, leaves a `Partial` with no traffic. A "
       "pending sum passes through.",
       kIndexing},
      {"Counting",
       "The key is the exact size of the result's last dim. `one_hot` keeps its input's split, and "
       "`bincount` of split indices leaves a `Partial`, both with no traffic.",
       kCounting},
  };
}

}  // namespace weft::op_table
