#pragma once

namespace weft::internal {

// A launcher answers the death of one process by sending SIGTERM to the others. While this object
// lives the first such signal only sets a flag, so that they can say what they were waiting for.
// A program's own handler is left alone.
class SigtermHandler {
 public:
  SigtermHandler();
  SigtermHandler(const SigtermHandler&) = delete;
  // Lets a signal that has come take its course.
  ~SigtermHandler();

  bool received() const;

 private:
  bool installed_ = false;
};

}  // namespace weft::internal
