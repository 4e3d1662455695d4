// What the renderers of a report share.
#pragma once

#include "explain/report_folds.h"

namespace fusewright {

/// Such as "1.5 MB".
std::string bytesText(int64_t bytes);
/// Such as "norm on H100 (sm_90), n = 8".
std::string callText(const Report& report);
/// Such as "1 segment, 2 kernels, 1.5 MB moved (inputs and outputs: 1.0 MB)".
std::string totalsText(const Report& report);
/// Such as "pointwise, in launch 0, fw_pointwise_0_norm".
std::string kernelTitle(const KernelReport& kernel);
/// Such as "'h' at model.py:4".
std::string sharedValueText(const CutReport& cut);
/// The blocks, their threads and registers, the bytes that they move, and the launch's time.
std::string launchText(const Report& report, const KernelReport& kernel);
/// Such as "12.5 us, 3.1% of all kernels".
std::string timeText(const Report& report, double microseconds);

/// Escapes text for HTML or SVG, also for use between an attribute's quotes.
std::string escaped(std::string_view text);
/// An attribute that gives the style sheet a segment's colour.
std::string hueAttribute(int segment);
/// The graph in SVG. Segment N has the id "gN", and links to "sN".
std::string graphPicture(const Report& report, const Folds& folds);

}  // namespace fusewright
