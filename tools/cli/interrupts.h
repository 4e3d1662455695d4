// Ends the command at once on Ctrl-C, and leaves no partial output.
#pragma once

namespace fusewright::cli {

/// Call it before any other thread starts.
void cleanUpOnInterrupt();

}  // namespace fusewright::cli
