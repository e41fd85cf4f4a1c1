#pragma once

namespace weft::cli {

// From now on, Ctrl-C and SIGTERM only ask the program to stop. Another of them, a second or more
// after the first, ends it at once. A hang-up and the warnings of job schedulers (SIGUSR1, SIGUSR2
// and SIGXCPU) also ask it to stop, however often they come, unless they were being ignored.
void CatchStopSignals();

// Whether one has come. Any thread may ask.
bool StopRequested();

}  // namespace weft::cli
