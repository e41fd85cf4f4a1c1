#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/models/planning/model_job.h"
#include "weft/trace/forecast.h"

namespace weft::internal {

// The parts add up to the peak. Activations are what the others leave of it, so they include
// gathered weights, buffers and the key/value cache.
struct MemoryUse {
  int64_t peak = 0, weights = 0, gradients = 0, optimizer = 0, activations = 0;
};

// All collectives of one kind over one set of axes.
struct TrafficTotal {
  std::string collective, axes;
  int64_t count = 0, bytes = 0;  // Received.
  double seconds = 0;            // Of moving data, hidden or not.
};

// All calls of one kernel that a GPU would give to one body.
struct KernelTotal {
  std::string name;
  kernels::GpuBody body = kernels::GpuBody::kPortable;
  int64_t count = 0, bytes = 0;
  double flops = 0, seconds = 0;
};

struct ImplicitReshard {
  std::string module, description;
  int64_t count = 0;
};

// A span directly inside the step: a pipeline action such as "2F0", the optimizer or a token.
struct Phase {
  std::string name;
  double start = 0, end = 0;
  int64_t bytes_before = 0, bytes_after = 0, peak_bytes = 0;
};

// What one rank does in the step of a RunJob. Times are estimates.
struct RankSummary {
  int rank = 0;
  MemoryUse memory;
  double compute_seconds = 0, traffic_seconds = 0, idle_seconds = 0;
  std::vector<TrafficTotal> traffic;
  std::vector<KernelTotal> kernels;
  std::vector<ImplicitReshard> reshards;
  std::vector<Phase> phases;
  std::vector<int64_t> memory_curve;  // The most that is live in each equal slice of the step.
};

// How many times the collectives and kernels in a phase of this name count. By default it is once.
using PhaseWeights = std::function<double(std::string_view phase)>;

RankSummary Summarize(const Tracer& tracer, const Forecast::Rank& times, double step_seconds,
                      const StepBytes& bytes, const PhaseWeights& weights = nullptr);

}  // namespace weft::internal
