#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft::nn {
class Parameter;
}  // namespace weft::nn

namespace weft::internal {

// A parameter has three layouts: the one that it is stored in, the one that modules compute with,
// and the one that its gradient accumulates in. This derives the other two from the stored one.
// For a parameter that is stored split over an axis, the ZeRO stages are these settings:
//
//            compute_whole_axes   gradient_whole_axes   keep_compute_copy
//   ZeRO-1   the axis             the axis              true
//   ZeRO-2   the axis             none                  true
//   ZeRO-3   the axis             none                  false
struct ParameterLayouts {
  // The parameter is all-gathered over these axes before a module computes with it.
  std::vector<std::string> compute_whole_axes;
  // Its gradient stays whole and Partial on these axes until the step ends. On the other axes that
  // split the parameter, every backward pass reduce-scatters it.
  std::vector<std::string> gradient_whole_axes;
  // Whether the gathered or cast copy lasts until the parameter is written, or only for one block.
  bool keep_compute_copy = false;
  std::optional<DType> compute_dtype;
  // How many modules `compute_dtype` was chosen for. A choice for fewer modules takes precedence.
  size_t dtype_scope = 0;
  // A sparse table is read as it is stored. Only the rows that are read get `compute_dtype`.
  bool read_in_place = false;

  Spec Compute(const Spec& stored) const {
    if (read_in_place) return stored;
    return Whole(stored.With(compute_dtype.value_or(stored.dtype())), compute_whole_axes);
  }
  Spec Gradient(const Spec& stored) const { return Whole(stored, gradient_whole_axes); }

  // Whether a module can compute with a tensor of this spec as it is.
  bool IsCompute(const Spec& spec) const {
    if (read_in_place) return true;
    return compute_dtype.value_or(spec.dtype()) == spec.dtype() &&
           std::ranges::all_of(compute_whole_axes, [&](const std::string& name) {
             const std::optional<int> axis = spec.mesh().FindAxis(name);
             return !axis || spec.placement(*axis).is_replicate();
           });
  }

 private:
  static Spec Whole(Spec spec, const std::vector<std::string>& axes) {
    for (const std::string& name : axes) {
      if (const auto axis = spec.mesh().FindAxis(name)) spec = spec.With(*axis, Replicate());
    }
    return spec;
  }
};

// A copy of a parameter in its compute layout, with a record of what it was copied from.
struct ComputeCopy {
  DTensor source;
  int64_t writes = 0;  // How often `source` had been written when the copy was started.
  DTensor tensor;      // Undefined until the copy is complete.

  // Whether this is a copy of the present value of `current`.
  bool Matches(const DTensor& current) const {
    return source.defined() && &StateOf(source) == &StateOf(current) &&
           writes == StateOf(current).writes;
  }
};

// What a bound parameter holds. Tied parameters that are bound to the same place share one.
struct ParameterState {
  // Throws unless the parameter is bound.
  static ParameterState& Of(const nn::Parameter& parameter);
  // Returns the substitute if there is one, and otherwise the value. Throws if the parameter is not
  // filled, or if the substitute is a copy that has gone stale.
  static DTensor Current(const nn::Parameter& parameter);

  DTensor value, substitute;
  bool filled = false;
  std::vector<std::string> innermost_axes;
  ParameterLayouts layouts;
  const ComputeCopy* copy_in_use = nullptr;  // Set while a wrapper substitutes its copy.
};

}  // namespace weft::internal
