#pragma once

#include <functional>
#include <string_view>

#include "weft/kernels/trace.h"
#include "weft/trace/forecast.h"

namespace weft {

// Gives `write` the trace in Chrome's JSON format, which Perfetto opens, a piece at a time. Each
// rank has a row of spans, kernels and waits, and a curve of its live memory. The times are the
// measured ones, or else those of `forecast`, which must be for this trace.
void WriteChromeTrace(const Trace& trace, const std::function<void(std::string_view)>& write,
                      const Forecast* forecast = nullptr);

}  // namespace weft
