#include "weft/tools/cli/standard_streams.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace weft::cli {
namespace {

// Writes to a descriptor. If that could block, another thread does it and waits for the reader.
class WriteQueue {
 public:
  explicit WriteQueue(int fd) : fd_(fd) {}

  void Push(std::string text) {
    // A reader that keeps up gets the text before this returns, so a kill loses none.
    constexpr std::chrono::milliseconds kPatience(100);
    std::unique_lock lock(mutex_);
    if (!draining_ && HasRoom(text.size())) {
      if (!Write(text)) lost_ = true;
      return;
    }
    texts_.push_back(std::move(text));
    if (std::exchange(draining_, true)) return;
    try {
      std::thread([this] { Drain(); }).detach();
      drained_.wait_for(lock, kPatience, [&] { return !draining_; });
    } catch (const std::system_error&) {
      // A process that is too short of memory for a thread must still be able to say so.
      lock.unlock();
      Drain();
    }
  }

  void Flush() {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [&] { return !draining_; });
  }

  bool lost() const { return lost_; }

 private:
  // Whether a write would return at once, which saves waking a thread on busy cores. A terminal
  // does not say how much room it has.
  bool HasRoom(size_t bytes) const {
    pollfd request = {.fd = fd_, .events = POLLOUT};
    return bytes <= PIPE_BUF && isatty(fd_) == 0 && poll(&request, 1, 0) == 1;
  }

  void Drain() {
    std::unique_lock lock(mutex_);
    while (!texts_.empty()) {
      const std::string text = std::move(texts_.front());
      texts_.pop_front();
      lock.unlock();
      if (!Write(text)) lost_ = true;
      lock.lock();
    }
    draining_ = false;
    drained_.notify_all();
  }

  bool Write(std::string_view text) const {
    while (!text.empty()) {
      if (const ssize_t count = write(fd_, text.data(), text.size()); count >= 0) {
        text.remove_prefix(count);
      } else if (errno == EAGAIN) {  // The parent process made the pipe non-blocking.
        pollfd request = {.fd = fd_, .events = POLLOUT};
        poll(&request, 1, -1);
      } else if (errno != EINTR) {
        return false;
      }
    }
    return true;
  }

  int fd_;
  std::mutex mutex_;
  std::condition_variable drained_;
  std::deque<std::string> texts_;
  bool draining_ = false;
  std::atomic<bool> lost_ = false;
};

struct Streams {
  WriteQueue out{STDOUT_FILENO}, err{STDERR_FILENO};
  bool may_lose_output = false;
};

// They belong to the process. They are never destroyed, since a writer may still be returning.
Streams& TheStreams() {
  static auto* const streams = new Streams;
  return *streams;
}

}  // namespace

void PrepareStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // This takes the lowest free descriptor. A write to standard output still fails.
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void Print(std::string text) {
  if (!text.empty()) TheStreams().out.Push(std::move(text));
}

void Note(std::string_view text) { TheStreams().err.Push(fmt::format("weft: {}\n", text)); }

bool OutputLost() { return TheStreams().out.lost(); }

void AllowLostOutput() { TheStreams().may_lose_output = true; }

bool FlushStandardStreams() {
  Streams& streams = TheStreams();
  streams.err.Flush();
  streams.out.Flush();
  const bool whole = std::fflush(stdout) == 0 && std::ferror(stdout) == 0 && !OutputLost();
  return whole || streams.may_lose_output;
}

}  // namespace weft::cli
