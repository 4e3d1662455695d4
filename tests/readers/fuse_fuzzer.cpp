// Any text is refused, or else is a fusion that survives printing and formatting.
#include "fusewright/fusion.h"
#include "readers/fuzzer.h"
#include "text/format.h"

namespace fusewright {

void fuzz(std::string_view input) {
  std::string formatted;
  if (accepts([&] { formatted = formatSource(input, "input"); }))
    FW_INVARIANT(formatSource(formatted, "formatted") == formatted, "unstable:\n{}", formatted);

  std::string printed;
  if (!accepts([&] { printed = printFusion(parseFusion(input)); })) return;
  FW_INVARIANT(printFusion(parseFusion(formatted, "formatted")) == printed,
               "formatting changed the fusion:\n{}", formatted);
  parseFusion(printed, "printed");
}

}  // namespace fusewright
