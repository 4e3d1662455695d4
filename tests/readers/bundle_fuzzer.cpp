// Any bytes are refused, or else are a bundle that survives writing and reading.
#include "bundle/bundle.h"
#include "cache/digest.h"
#include "readers/fuzzer.h"

namespace fusewright {
namespace {

void tryToRead(std::string_view contents) {
  Bundle bundle;
  if (!isBundle(contents) ||
      !accepts([&] { bundle = decodeBundle(std::string(contents), "input"); }))
    return;
  const Bundle again = decodeBundle(encode(bundle), "written");
  FW_INVARIANT(again.source == bundle.source && again.graph.size() == bundle.graph.size(),
               "writing changed the bundle");
}

}  // namespace

void fuzz(std::string_view input) {
  tryToRead(input);
  // No mutation passes the checksum, so what lies behind it is also tried with a right one.
  const std::string piece = fmt::format("{}\n{}", input.size(), input);
  for (const std::string& body : {std::string(input), piece + "0\n1\na1\nb1\nc1\nd"})
    tryToRead(fmt::format("fusewright bundle 1\n{}\n{}", digestOf({body}), body));
}

}  // namespace fusewright
