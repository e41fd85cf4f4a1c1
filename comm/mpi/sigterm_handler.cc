#include "weft/comm/mpi/sigterm_handler.h"

#include <atomic>
#include <csignal>

namespace weft::internal {
namespace {

// Signals belong to the process, so this cannot be a member.
std::atomic<bool> terminating = false;

}  // namespace

SigtermHandler::SigtermHandler() {
  struct sigaction action = {};
  sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_handler = [](int) { terminating = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  installed_ = sigaction(SIGTERM, &action, nullptr) == 0;
}

SigtermHandler::~SigtermHandler() {
  if (!installed_) return;
  std::signal(SIGTERM, SIG_DFL);
  if (terminating) std::raise(SIGTERM);
}

bool SigtermHandler::received() const { return terminating; }

}  // namespace weft::internal
