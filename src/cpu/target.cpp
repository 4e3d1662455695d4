#include "cpu/target.h"

#include <cstdlib>
#include <mutex>

#include "cpu/amx_setup.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"
#include "support/error.h"
#include "support/fork_guard.h"

namespace fusewright::cpu {
namespace {

const llvm::Target& hostFamily() {
  static const llvm::Target* family = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    std::string error;
    const llvm::Target* found =
        llvm::TargetRegistry::lookupTarget(llvm::sys::getProcessTriple(), error);
    if (found == nullptr) throw DeviceError("LLVM has no back end for this CPU: " + error);
    return found;
  }();
  return *family;
}

std::unique_ptr<llvm::MCSubtargetInfo> chipOf(const std::string& name,
                                              const std::string& features) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      hostFamily().createMCSubtargetInfo(llvm::sys::getProcessTriple(), name, features));
}

void describeX86(const llvm::MCSubtargetInfo& chip, Target& target) {
  target.converts_f16 = chip.checkFeatures("+f16c");
  target.sleef_prefix = "cinz";
  target.sleef_suffix = "sse2";
  target.has_fma = chip.checkFeatures("+fma");
  if (!chip.checkFeatures("+avx2,+fma")) return;
  const bool is_wide = chip.checkFeatures("+avx512f,+avx512bw,+avx512dq,+avx512vl");
  target.vector_bytes = is_wide ? 64 : 32;
  target.least_masked_bytes = is_wide ? 1 : 4;
  target.shuffles_bytes = true;
  target.gathers_fast = is_wide || chip.checkFeatures("+fast-gather");
  target.rounds_bf16 = is_wide && chip.checkFeatures("+avx512bf16");
  target.has_bf16_dot = target.rounds_bf16;
  target.has_amx = is_wide && chip.checkFeatures("+amx-tile,+amx-bf16");
  target.has_vnni = chip.checkFeatures(is_wide ? "+avx512vnni" : "+avxvnni");
  target.sleef_prefix = "finz";
  target.sleef_suffix = is_wide ? "avx512f" : "avx2";
}

std::optional<CpuProducts> chosenBf16Products() {
  const llvm::StringRef name = std::getenv("FUSEWRIGHT_CPU_BF16");
  if (name.empty()) return std::nullopt;
  if (name == "f32") return CpuProducts::F32;
  if (name == "dot") return CpuProducts::Bf16Dot;
  if (name == "amx") return CpuProducts::Amx;
  throwUserError("FUSEWRIGHT_CPU_BF16 is '{}'; use amx, dot or f32, or leave it unset", name.str());
}

CpuProducts fastestBf16Products(const Target& target) {
  if (target.has_amx) return CpuProducts::Amx;
  // Intel's chips split a dot product into four micro-ops, so two multiply-adds are no slower.
  if (target.has_bf16_dot && target.name.starts_with("znver")) return CpuProducts::Bf16Dot;
  return CpuProducts::F32;
}

Target describeTarget(const std::string& name, const std::string& features, bool is_host) {
  Target target{.name = name, .features = features};
  const auto chip = chipOf(name, features);
  if (chip->getTargetTriple().isX86()) describeX86(*chip, target);
  if (chip->getTargetTriple().isAArch64()) {
    target.converts_f16 = true;
    target.sleef_prefix = "finz";
    target.sleef_suffix = "advsimd";
  }
  // The permission for AMX changes the whole process, so it is requested only if it is of use.
  const std::optional<CpuProducts> chosen = chosenBf16Products();
  const bool wants_amx = chosen.value_or(CpuProducts::Amx) == CpuProducts::Amx;
  target.has_amx = target.has_amx && wants_amx && (!is_host || requestAmx());
  target.bf16_products = chosen.value_or(fastestBf16Products(target));
  return target;
}

void checkName(const std::string& name) {
  const auto any = chipOf("", "");
  // LLVM ends the process if it has to compile for a 32-bit chip.
  if (!any->isCPUStringValid(name) ||
      (any->getTargetTriple().isX86() && !chipOf(name, "")->checkFeatures("+64bit")))
    throwUserError("unknown CPU '{}'; use one of LLVM's names, such as {}", name,
                   llvm::sys::getHostCPUName().str());
}

}  // namespace

DeviceInfo Target::info() const {
  DeviceInfo cpu = typicalCpu(name, vector_bytes, bf16_products);
  cpu.has_vnni = has_vnni;
  return cpu;
}

std::unique_ptr<llvm::TargetMachine> Target::makeMachine() const {
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(hostFamily().createTargetMachine(
      llvm::sys::getProcessTriple(), name, features, options, llvm::Reloc::PIC_));
}

Target namedTarget(const std::string& name) {
  checkName(name);
  return describeTarget(name, "", /*is_host=*/false);
}

Target hostTarget() {
  const std::string chosen = llvm::StringRef(std::getenv("FUSEWRIGHT_CPU_ARCH")).str();
  if (!chosen.empty()) checkName(chosen);
  // Features that are taken away come last, since adding one also adds those that it implies.
  llvm::SubtargetFeatures features;
  const llvm::StringMap<bool> host_features = llvm::sys::getHostCPUFeatures();
  for (const auto& [feature, is_present] : host_features) {
    if (is_present && chosen.empty()) features.AddFeature(feature);
  }
  for (const auto& [feature, is_present] : host_features) {
    if (!is_present) features.AddFeature(feature, false);
  }
  return describeTarget(chosen.empty() ? llvm::sys::getHostCPUName().str() : chosen,
                        features.getString(), /*is_host=*/true);
}

bool hostRuns(const std::string& name, const std::string& features) {
  // Each new shape of a bundle asks, and LLVM takes a millisecond to answer.
  static constinit ForkSafeMutex mutex;
  const std::scoped_lock lock(mutex);
  static auto* const answers = new llvm::StringMap<bool>();
  const auto [answer, is_new] = answers->try_emplace(name + " " + features, false);
  if (!is_new || !chipOf("", "")->isCPUStringValid(name)) return answer->second;
  const auto chip = chipOf(name, features);
  const llvm::StringMap<bool> host_features = llvm::sys::getHostCPUFeatures();
  answer->second = llvm::none_of(chip->getEnabledProcessorFeatures(), [&](const auto& feature) {
    return host_features.contains(feature.Key) && !host_features.at(feature.Key);
  });
  return answer->second;
}

}  // namespace fusewright::cpu
