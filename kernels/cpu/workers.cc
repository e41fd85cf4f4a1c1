#include "weft/kernels/cpu/workers.h"

#include <algorithm>
#include <exception>
#include <new>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft::kernels {

void Scratch::Grow(size_t lines) {
  lines += lines / 4;  // Decoding asks for a little more at every step.
  lines_.reset();
  lines_.reset(new (std::nothrow) Line[lines]);
  capacity_ = lines_ == nullptr ? 0 : lines;
  if (lines_ == nullptr) {
    FailRun("out of memory: cannot allocate {} for a kernel",
            internal::FormatBytes(lines * sizeof(Line)));
  }
}

// Few long ranges are the quickest while each thread has a core. Otherwise long work is cut finer,
// so that slowed threads take less of it, and short work is cut for the threads that will come.
int64_t Workers::Ranges(int64_t work) const {
  constexpr int64_t kLongRange = 64 * kGrain, kMostRangesPerThread = 8;
  const int crowded = pool_.crowded();
  if (crowded == 0) return threads_;
  const int64_t each = std::min(work / threads_ / kLongRange, kMostRangesPerThread);
  if (each > 1) return threads_ * each;
  return 2 * crowded < threads_ ? threads_ - crowded : threads_;
}

void Workers::Run(int64_t n, int64_t work,
                  absl::FunctionRef<void(int64_t, int64_t, Scratch&)> body) {
  const int64_t parts = std::min({Ranges(work), n, work / kGrain});
  std::vector<std::exception_ptr> errors(parts);
  pool_.Run(static_cast<int>(parts), [&](int part, int thread) {
    try {
      body(n * part / parts, n * (part + 1) / parts, scratch_[thread]);
    } catch (...) {
      errors[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace weft::kernels
