#pragma once

#include <string>
#include <string_view>

// Standard output and error, which may be closed, full, or read by a pager that has paused.
namespace weft::cli {

// Call it first. It fills closed descriptors 0 to 2, so that no file takes their place, and makes
// a write to a closed pipe or past a size limit fail as on a full disk, with no signal.
void PrepareStandardStreams();

// These never throw, and never wait long for the reader: what it does not take is queued in order.
// So a rank may call them while others wait for it. Note writes "weft: TEXT\n" to standard error.
void Print(std::string text);
void Note(std::string_view text);

// Whether some text could not be written to standard output, as when its reader has gone.
bool OutputLost();

// From now on the loss of standard output is no failure.
void AllowLostOutput();

// Waits until the readers have taken everything. Returns false if some output was lost.
bool FlushStandardStreams();

}  // namespace weft::cli
