#include "interrupts.h"

#include <csignal>
#include <system_error>
#include <thread>

#include "support/file_batch.h"

namespace fusewright::cli {
namespace {

/// The signals that end the command, less any that the parent has set to be ignored, as nohup does.
sigset_t endingSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  return signals;
}

void awaitSignal(sigset_t signals) {
  int number = 0;
  sigwait(&signals, &number);
  abandonFileBatches();
  // Dying of the signal itself tells a shell to stop its script too.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(number);
}

}  // namespace

void cleanUpOnInterrupt() {
  // A file that passes `ulimit -f` is then a failed write like any other.
  std::signal(SIGXFSZ, SIG_IGN);

  const sigset_t signals = endingSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  try {
    std::thread(awaitSignal, signals).detach();
  } catch (const std::system_error&) {
    // The process may have no more threads, and must still be stoppable.
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  }
}

}  // namespace fusewright::cli
