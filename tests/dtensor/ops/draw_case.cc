// How to draw the inputs and settings of each op in the table.

#include <fmt/ranges.h>

#include <cmath>
#include <limits>

#include "op_case.h"
#include "weft/base/error.h"

namespace weft::testing {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class CaseBuilder {
 public:
  CaseBuilder(const op_table::Op& op, Values values, Dice& dice)
      : name_(op.name()), smooth_(values == Values::kSmooth), dice_(dice), case_{&op} {
    dtype_ = DrawDType();
    unordered_ = !smooth_ && dice_.OneIn(3) &&
                 Is("amax amin argmax argmin max min topk sort argsort maximum minimum eq lt "
                    "isnan isfinite");
  }

  OpCase Build() && {
    if (!Pointwise() && !Reduction() && !Rearrangement() && !Cut() && !Reordering() &&
        !Indexing() && !Counting() && !Product() && !Network()) {
      Fail("no cases are drawn for {}: add some to {}", name_, __FILE__);
    }
    return std::move(case_);
  }

 private:
  bool Is(std::string_view names) const { return Among(name_, names); }

  DType DrawDType() {
    return smooth_ ? kF64
                   : dice_.Pick({kF64, kF64, kF64, kF32, kF32, kBF16, kF16, kI32, kI64, kBool});
  }

  template <typename T>
  void Set(std::string_view key, const T& value) {
    case_.settings.push_back(fmt::format("{}={}", key, value));
  }

  // Sets a dim of `count`, sometimes counted from the last.
  int SetDim(int count, std::string_view key = "dim") {
    const int dim = dice_.Below(std::max(count, 1));
    Set(key, dice_.OneIn(2) ? dim : dim - std::max(count, 1));
    return dim;
  }

  double Number() { return dice_.Pick({-2.0, -0.5, 0.5, 1.0, 3.0}); }

  double Element(DType dtype, bool positive) {
    if (dtype == kBool) return positive || dice_.OneIn(2);
    if (IsInteger(dtype)) return static_cast<double>(dice_.Between(positive ? 1 : -4, 4));
    if (smooth_) return dice_.Real(positive ? 0.5 : -2, 2);
    if (unordered_ && dice_.OneIn(4))
      return dice_.Pick({-kInfinity, -kInfinity, kInfinity, std::nan("")});
    return static_cast<double>(dice_.Between(positive ? 2 : -8, 8)) / 4;
  }

  void Add(const Shape& shape, const std::string& untouched, DType dtype, bool positive = false) {
    Array& array = case_.inputs.emplace_back(shape, dtype);
    for (int64_t i = 0; i < shape.product(); ++i) array.values.push_back(Element(dtype, positive));
    case_.untouched.push_back(untouched);
  }
  void Add(const Shape& shape, const std::string& untouched) { Add(shape, untouched, dtype_); }

  void AddIndex(const Shape& shape, const std::string& untouched, int64_t bound) {
    Add(shape, untouched, dice_.OneIn(4) ? kI32 : kI64);
    for (double& index : case_.inputs.back().values) index = dice_.Below(bound);
  }

  // Letters for the dims of `shape`, less those from `first` to `end`.
  static std::string Except(const Shape& shape, int first = 0, int end = 0) {
    std::string letters = Rule::Factors(shape.size());
    for (int dim = first; dim < std::min(end, shape.size()); ++dim) letters[dim] = '_';
    return letters;
  }
  static std::string Without(const Shape& shape, int dim) { return Except(shape, dim, dim + 1); }

  // A shape that broadcasts to `shape`.
  Shape Smaller(const Shape& shape) {
    Shape smaller = shape.Slice(dice_.OneIn(2) ? 0 : dice_.Below(shape.size() + 1), shape.size());
    for (int64_t& size : smaller) size = dice_.OneIn(4) ? 1 : size;
    return smaller;
  }

  bool Pointwise() {
    int count = 1;
    if (Is("add sub rsub mul div pow maximum minimum eq ne lt le gt ge add_ sub_ mul_ div_ "
           "floor_divide remainder")) {
      count = dice_.Pick({1, 2, 2});
      if (count == 1) Set(Is("pow") ? "exponent" : "other", Number());
    } else if (Is("logical_and logical_or logical_xor copy_ masked_fill")) {
      count = 2;
    } else if (Is("where clamp_max")) {
      count = (Is("where") ? 2 : 1) + dice_.Below(2);
      if (count == (Is("where") ? 2 : 1)) Set(Is("where") ? "other" : "max", Number());
    } else if (Is("clamp clamp_")) {
      count = 1 + dice_.Below(3);
      if (count == 1 || (count == 2 && dice_.OneIn(2))) Set(dice_.Pick({"min", "max"}), Number());
    } else if (!Is("zeros_like ones_like full_like rand_like randn_like to clone reciprocal rpow "
                   "square neg abs sign exp log sqrt rsqrt tanh sigmoid sin cos relu gelu silu "
                   "logical_not fill_ dropout arange floor round expm1 log1p erf softplus isnan "
                   "isfinite")) {
      return false;
    }
    const bool fills_with_tensor = Is("masked_fill") && dice_.OneIn(3);
    if (Is("full_like fill_ masked_fill") && !fills_with_tensor) Set("value", Number());
    if (Is("softplus")) Set("beta", Number());
    if (Is("softplus")) Set("threshold", dice_.Pick({20.0, 1.1, -0.3}));
    if (Is("to")) Set("dtype", DrawDType());
    if (Is("rpow")) Set("base", dice_.Pick({0.5, 2.0}));
    if (Is("gelu")) Set("approximate", dice_.Pick({"none", "tanh"}));
    if (Is("dropout")) Set("p", dice_.Pick({0.0, 0.25, 0.5, 1.0}));
    if (Is("arange")) Set("start", Number());
    if (Is("add sub") && dice_.OneIn(4)) Set("alpha", Number());

    const Shape shape = Is("arange") ? dice_.Sizes(1, 1) : dice_.Sizes(0, 3);
    const int largest = name_.ends_with('_') ? 0 : dice_.Below(count);
    for (int i = 0; i < count; ++i) {
      const Shape own = i == largest ? shape : Smaller(shape);
      const DType dtype = case_.op->TakesBool(i) ? kBool : dice_.OneIn(6) ? DrawDType() : dtype_;
      Add(own, Rule::Broadcast(own, shape), dtype,
          Is("log log1p sqrt rsqrt reciprocal pow") ||
              (Is("div div_ floor_divide remainder") && i == 1));
    }
    if (fills_with_tensor) Add({}, "", DrawDType());
    if (Is("floor_divide remainder") && count == 2 && case_.inputs[1].dtype != kBool) {
      for (double& divisor : case_.inputs[1].values) divisor *= dice_.Pick({1, -1});
    }
    return true;
  }

  bool Reduction() {
    const bool many_dims = Is("sum mean amax amin any all var norm logsumexp prod");
    if (!many_dims &&
        !Is("argmax argmin max min cumsum cumprod topk sort argsort softmax log_softmax")) {
      return false;
    }
    Shape shape = dice_.Sizes(0, 3);
    std::string untouched = Except(shape);
    if (many_dims) {
      Dims dims = dice_.Permutation(shape.size()).Slice(0, dice_.Below(shape.size() + 1));
      for (int64_t& dim : dims) {
        untouched[dim] = '_';
        if (dice_.OneIn(2)) dim -= shape.size();
      }
      if (dims.empty()) untouched = Except(shape, 0, shape.size());
      Set("dim", dims);
    } else if (Is("argmax argmin max min") && dice_.OneIn(3)) {
      untouched = Except(shape, 0, shape.size());
    } else {
      const int dim = SetDim(shape.size());
      untouched = Without(shape, dim);
      // Only a long dim is worth exchanging candidates for.
      if (Is("topk") && !shape.empty() && dice_.OneIn(2)) shape[dim] = dice_.Pick({31, 67, 101});
      if (Is("topk"))
        Set("k", dice_.Between(0, std::min<int64_t>(shape.empty() ? 1 : shape[dim], 4)));
    }
    if (many_dims || Is("argmax argmin max min")) Set("keepdim", dice_.OneIn(2));
    if (Is("var")) Set("correction", dice_.Below(2));
    if (Is("norm"))
      Set("p", dice_.Pick({2.0, 2.0, 1.0, 3.0, 0.0, 0.5, -1.0, kInfinity, -kInfinity}));
    if (Is("topk")) Set("largest", dice_.OneIn(2));
    if (Is("sort argsort")) Set("descending", dice_.OneIn(2));
    Add(shape, untouched);
    return true;
  }

  // Other sizes with the same product as those of `shape`.
  Shape Regrouped(const Shape& shape) {
    Shape sizes = Shape::Filled(1 + dice_.Below(3), 1);
    int64_t left = shape.product();
    if (left == 0) return sizes.With(dice_.Below(sizes.size()), 0);
    for (int64_t prime = 2; left > 1; ++prime) {
      for (; left % prime == 0; left /= prime) sizes[dice_.Below(sizes.size())] *= prime;
    }
    return sizes;
  }

  bool Rearrangement() {
    if (!Is("reshape flatten transpose permute squeeze unsqueeze expand tril triu")) return false;
    Shape shape = dice_.Sizes(Is("tril triu") ? 2 : Is("flatten") ? 1 : 0, 4);
    const int ndim = shape.size();
    std::string untouched = Except(shape);
    if (Is("reshape")) {
      // The dims before or after the regrouped ones keep their sizes.
      const int cut = dice_.Below(ndim + 1);
      const Shape head = shape.Slice(0, cut), tail = shape.Slice(cut, ndim);
      const bool keep_head = dice_.OneIn(2);
      Shape to = keep_head ? head.Then(Regrouped(tail)) : Regrouped(head).Then(tail);
      untouched = keep_head ? Except(shape, cut, ndim) : Except(shape, 0, cut);
      if (to.product() != 0 && dice_.OneIn(3)) to[dice_.Below(to.size())] = -1;
      Set("shape", to);
    } else if (Is("flatten")) {
      const int first = dice_.Below(ndim), last = first + dice_.Below(ndim - first);
      Set("start_dim", first);
      Set("end_dim", last - ndim);
      untouched = Except(shape, first, last + 1);
    } else if (Is("transpose")) {
      SetDim(ndim, "dim0");
      SetDim(ndim, "dim1");
    } else if (Is("permute")) {
      Set("dims", dice_.Permutation(ndim));
    } else if (Is("squeeze")) {
      untouched = dice_.OneIn(3) ? Except(shape, 0, ndim) : Without(shape, SetDim(ndim));
    } else if (Is("unsqueeze")) {
      SetDim(ndim + 1);
    } else if (Is("expand")) {
      Set("size", shape);
      const Shape to = std::exchange(shape, Smaller(shape));
      untouched = Rule::Broadcast(shape, to);
    } else {
      Set("diagonal", dice_.Between(-3, 3));
    }
    Add(shape, untouched);
    return true;
  }

  bool Cut() {
    if (!Is("slice narrow select update_slice split chunk cat stack pad")) return false;
    const Shape shape = dice_.Sizes(Is("stack") ? 0 : 1, 3);
    const int dim = Is("pad") ? dice_.Below(shape.size()) : SetDim(shape.size() + Is("stack"));
    const int64_t size = Is("stack") ? 0 : shape[dim];
    const int64_t start = dice_.Between(0, size), length = dice_.Between(0, size - start);
    const std::string untouched =
        Is("stack") ? Except(shape) : Except(shape, dim, Is("pad") ? shape.size() : dim + 1);
    Add(shape, untouched);
    if (Is("slice")) {
      Set("start", dice_.Between(-size - 1, size / 2));
      if (dice_.OneIn(2)) Set("end", dice_.Between(-size / 2, size + 2));
      Set("step", dice_.Pick({1, 1, 2, 3}));
    }
    if (Is("narrow update_slice")) Set("start", start);
    if (Is("narrow")) Set("length", length);
    if (Is("update_slice")) Add(shape.With(dim, length), untouched);
    if (Is("select")) Set("index", start - 1);
    if (Is("chunk")) Set("chunks", dice_.Between(1, 4));
    if (Is("split") && dice_.OneIn(2)) {
      Set("sizes", Dims{start, length, size - start - length});
    } else if (Is("split")) {
      Set("size", dice_.Between(2, 5));
    }
    for (int more = Is("cat stack") ? dice_.Below(3) : 0; more > 0; --more) {
      Add(Is("cat") ? shape.With(dim, dice_.Size()) : shape, untouched,
          dice_.OneIn(6) ? DrawDType() : dtype_);
    }
    if (Is("pad")) {
      Dims pad;
      for (int i = shape.size() - 1; i >= dim; --i) {
        pad = pad.Then({dice_.Between(-shape[i] / 2, 3), dice_.Between(-shape[i] / 2, 3)});
      }
      Set("pad", pad);
      Set("value", dice_.Below(3));
    }
    return true;
  }

  bool Reordering() {
    if (!Is("flip roll repeat")) return false;
    const Shape shape = dice_.Sizes(0, 3);
    std::string untouched = Except(shape);
    Dims dims = dice_.Permutation(shape.size()).Slice(0, dice_.Below(shape.size() + 1));
    if (Is("roll") && !dims.empty() && dice_.OneIn(4)) dims.push_back(dims[0]);
    Dims shifts, repeats = Dims::Filled(shape.size(), 1);
    for (int64_t& dim : dims) {
      untouched[dim] = '_';
      shifts.push_back(dice_.Between(-13, 13));
      repeats[static_cast<int>(dim)] = dice_.Pick({0, 2, 2, 2, 3, 3, 5});
      if (dice_.OneIn(2)) dim -= shape.size();
    }
    if (Is("roll") && dims.empty()) {
      shifts = {dice_.Between(-99, 99)};
      untouched = Except(shape, 0, shape.size());
    }
    if (Is("roll")) Set("shifts", shifts);
    if (Is("flip roll")) Set("dims", dims);
    if (Is("repeat")) Set("repeats", dice_.OneIn(3) ? repeats.Inserting(0, 2) : repeats);
    Add(shape, untouched);
    return true;
  }

  bool Counting() {
    if (!Is("one_hot bincount")) return false;
    const int64_t bound = dice_.Between(1, 7);
    const Shape shape = Is("one_hot") ? dice_.Sizes(0, 3) : Shape{dice_.Size() * 3};
    Set(Is("one_hot") ? "num_classes" : "minlength", bound);
    AddIndex(shape, Except(shape), bound);
    if (Is("bincount") && dice_.OneIn(2)) Add(shape, Except(shape));
    return true;
  }

  bool Indexing() {
    if (!Is("embedding index_select index_add gather scatter_add")) return false;
    Shape shape = Is("embedding") ? dice_.Sizes(2, 2) : dice_.Sizes(1, 3);
    const int dim = Is("embedding") ? 0 : SetDim(shape.size());
    shape[dim] = std::max<int64_t>(shape[dim], 1);
    std::string untouched = Without(shape, dim);
    Shape picked = shape.With(dim, dice_.Size());
    if (Is("gather scatter_add") && dice_.OneIn(3)) {
      const int shorter = dice_.Below(shape.size());
      picked[shorter] /= 2;
      untouched[shorter] = '_';
    }
    Add(shape, untouched);
    untouched[dim] = 'J';
    if (Is("embedding")) {
      const Shape ids = dice_.Sizes(0, 2);
      AddIndex(ids, std::string("JK").substr(0, ids.size()), shape[dim]);
    } else if (Is("index_select index_add")) {
      AddIndex({picked[dim]}, "J", shape[dim]);
    } else {
      AddIndex(picked, untouched, shape[dim]);
    }
    if (Is("index_add scatter_add")) Add(picked, untouched);
    return true;
  }

  bool Product() {
    const int64_t m = dice_.Size(), k = dice_.Size(), n = dice_.Size(), b = dice_.Size();
    const auto add_term = [&](const std::string& term) {
      Shape shape;
      for (char factor : term)
        shape.push_back(factor == 'm' ? m : factor == 'k' ? k : factor == 'n' ? n : b);
      Add(shape, term);
    };
    if (Is("matmul")) {
      add_term(dice_.Pick({"k", "mk", "mk", "bmk"}));
      add_term(dice_.Pick({"k", "kn", "kn", "bkn"}));
    } else if (Is("linear")) {
      add_term(dice_.Pick({"k", "mk", "bmk"}));
      add_term("nk");
      if (dice_.OneIn(2)) add_term("n");
    } else if (Is("grouped_linear")) {
      std::vector<int64_t> counts(b + 1);
      for (int64_t row = 0; row < m; ++row) ++counts[dice_.Below(static_cast<int>(b) + 1)];
      Set("counts", fmt::to_string(fmt::join(counts, ",")));
      add_term("mk");
      Add({b + 1, n, k}, "bnk");
    } else if (Is("einsum")) {
      const std::string equation =
          dice_.Pick({"mk,kn->mn", "bmk,bnk->bnm", "mk->km", "mk->m", "m,n->mn", "mk,mk->",
                      "mk,kn,nb->mb", "bmk,k->b", "bmk,nk"});
      Set("equation", equation);
      const std::string terms = equation.substr(0, equation.find('-')) + ',';
      for (size_t at = 0; at < terms.size(); at = terms.find(',', at) + 1) {
        add_term(terms.substr(at, terms.find(',', at) - at));
      }
      // Integers are summed as i64, and narrowing that sum reduces it.
      if (dtype_ == kI32 || dtype_ == kBool) {
        const std::string kept = equation.substr(std::min(terms.size(), equation.size()));
        for (std::string& letters : case_.untouched) {
          std::ranges::replace_if(
              letters, [&](char letter) { return kept.find(letter) == std::string::npos; }, '_');
        }
      }
    } else {
      return false;
    }
    return true;
  }

  void AddNorm() {
    const Shape shape = dice_.Sizes(1, 3);
    const int first = dice_.OneIn(3) ? dice_.Below(shape.size()) : shape.size() - 1;
    const Shape row = shape.Slice(first, shape.size());
    Set("normalized_shape", row);
    Set("eps", 0.125);
    Add(shape, Except(shape, first, shape.size()));
    for (int more = dice_.Below(Is("layer_norm") ? 3 : 2); more > 0; --more) {
      Add(row, Except(row, 0, row.size()));
    }
  }

  void AddCrossEntropy() {
    Shape shape = dice_.Sizes(1, 3);
    const int dim = shape.size() == 1 ? 0 : 1;
    shape[dim] = std::max<int64_t>(shape[dim], 1);
    Add(shape, Without(shape, dim));
    AddIndex(shape.Without(dim), Without(shape, dim).erase(dim, 1), shape[dim]);
    if (dice_.OneIn(3)) Add({shape[dim]}, "_", dtype_, /*positive=*/true);
    if (dice_.OneIn(2)) Set("ignore_index", dice_.Below(shape[dim]));
    if (dice_.OneIn(2)) Set("label_smoothing", dice_.Pick({0.1, 0.5, 1.0}));
    const std::string_view reduction = dice_.Pick({"mean", "sum", "none"});
    Set("reduction", reduction);
    // A mean counts the targets that are not ignored, on all ranks. A sum is reduced in f32 before
    // it is narrowed to bf16.
    const bool reduces = reduction == "mean" || (reduction == "sum" && dtype_ == kBF16);
    for (std::string& letters : case_.untouched) {
      if (reduces) letters.assign(letters.size(), '_');
    }
  }

  void AddBinaryCrossEntropy() {
    const Shape shape = dice_.Sizes(0, 3);
    Add(shape, Except(shape));
    Add(shape, Except(shape));
    for (double& target : case_.inputs[1].values) target = std::min(std::abs(target), 1.0);
    for (int more = dice_.Below(3); more > 0; --more) {
      const Shape own = Smaller(shape);
      Add(own, Rule::Broadcast(own, shape), dtype_, /*positive=*/true);
    }
    Set("reduction", dice_.Pick({"mean", "sum", "none"}));
  }

  void AddAttention() {
    const int64_t batch = dice_.Between(1, 3), heads = dice_.Between(1, 3);
    const int64_t group = dice_.Between(1, 2), keys = dice_.Between(1, 5),
                  dim = dice_.Between(1, 4);
    const int64_t queries = dice_.Size();
    const bool grouped = dice_.OneIn(2);
    const std::string untouched = grouped ? "b_h_" : group == 1 ? "bh__" : "b___";
    Add(grouped ? Shape{batch, queries, heads, group, dim}
                : Shape{batch, heads * group, queries, dim},
        grouped ? "b_h__" : untouched);
    for (int i = 0; i < 2; ++i) {
      Add(grouped ? Shape{batch, keys, heads, dim}
                  : Shape{batch, heads, keys, i == 0 ? dim : dice_.Between(1, 4)},
          untouched);
    }
    if (dice_.OneIn(2)) {
      const Shape scores = grouped ? Shape{batch, queries, heads, group, keys}
                                   : Shape{batch, heads * group, queries, keys};
      const Shape mask = Smaller(scores);
      std::string letters = (grouped ? "b_h__" : untouched).substr(scores.size() - mask.size());
      for (int i = 1; i <= mask.size(); ++i) {
        if (mask[mask.size() - i] != scores[scores.size() - i]) letters[mask.size() - i] = '_';
      }
      Add(mask, letters, dice_.OneIn(2) ? kBool : dtype_);
    }
    Set("window", dice_.Pick({0, 0, 1, 2}));
    Set("is_causal", dice_.OneIn(2));
    Set("dropout_p", dice_.Pick({0.0, 0.0, 0.25}));
  }

  bool Network() {
    // These ops refuse all but floats, and a refusal tests little.
    if (!IsFloat(dtype_) && !dice_.OneIn(3)) dtype_ = kF64;
    if (Is("layer_norm rms_norm")) {
      AddNorm();
    } else if (Is("add_layer_norm add_rms_norm")) {
      const Shape shape = dice_.Sizes(1, 3);
      Set("eps", 0.125);
      for (int i = 0; i < 2; ++i) Add(shape, Without(shape, shape.size() - 1));
      for (int more = dice_.Below(Is("add_layer_norm") ? 3 : 2); more > 0; --more) {
        Add({shape.back()}, "_");
      }
    } else if (Is("swiglu")) {
      const Shape shape = dice_.Sizes(0, 3);
      for (int i = 0; i < 2; ++i) Add(shape, Except(shape));
    } else if (Is("cross_entropy")) {
      AddCrossEntropy();
    } else if (Is("binary_cross_entropy_with_logits")) {
      AddBinaryCrossEntropy();
    } else if (Is("scaled_dot_product_attention")) {
      AddAttention();
    } else if (Is("mse_loss")) {
      const Shape shape = dice_.Sizes(0, 3);
      Add(shape, Except(shape));
      Add(shape, Except(shape));
      Set("reduction", dice_.Pick({"mean", "sum", "none"}));
    } else if (Is("rotary")) {
      const Shape shape = dice_.Sizes(2, 3).Then({2 * dice_.Between(1, 3)});
      Add(shape, Without(shape, shape.size() - 1));
      Set("start", dice_.Below(5));
      Set("dim", dice_.Below(shape.size() - 1));
    } else {
      return false;
    }
    return true;
  }

  std::string_view name_;
  bool smooth_;
  Dice& dice_;
  OpCase case_;
  DType dtype_ = kF64;
  bool unordered_ = false;  // Whether NaN and infinities are among the values.
};

}  // namespace

OpCase DrawCase(const op_table::Op& op, Values values, Dice& dice) {
  return CaseBuilder(op, values, dice).Build();
}

}  // namespace weft::testing
