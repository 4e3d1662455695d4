#include "commands.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <sstream>
#include <variant>

#include "cache/disk_cache.h"
#include "explain/report.h"
#include "fusewright/tensor_file.h"
#include "onnx/loaded_model.h"
#include "support/error.h"
#include "support/files.h"
#include "support/npy.h"
#include "support/read_log.h"
#include "text/format.h"

namespace fusewright::cli {
namespace {

namespace fs = std::filesystem;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct EmitChoice {
  std::string_view name;
  std::variant<CompilerStage, Emit> what;
};

constexpr EmitChoice emit_choices[] = {
    {"passes", CompilerStage::Passes},
    {"graph", CompilerStage::Graph},
    {"segments", CompilerStage::Segments},
    {"space", CompilerStage::Space},
    {"schedule", CompilerStage::Schedule},
    {"kernel", CompilerStage::Kernel},
    {"cuda", Emit::Cuda},
    {"ptx", Emit::Ptx},
    {"cubin", Emit::Cubin},
    {"llvm", Emit::Llvm},
    {"asm", Emit::Assembly},
    {"bundle", Emit::Bundle},
};

std::map<std::string, std::string> byName(const std::vector<std::string>& pairs, const char* flag) {
  std::map<std::string, std::string> values;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throwUserError("{} takes NAME=VALUE, but got '{}'", flag, pair);
    const std::string name = pair.substr(0, equals);
    if (!values.emplace(name, pair.substr(equals + 1)).second)
      throwUserError("{} gives '{}' twice", flag, name);
  }
  return values;
}

int64_t parseSize(const std::string& name, const std::string& text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0)
    throwUserError("--size {} must be a whole number from 0 to 2^63 - 1, but got '{}'", name, text);
  return size;
}

CallRequest requestOf(const Options& options) {
  CallRequest request{.inputs = byName(options.inputs, "--input"),
                      .seed = options.seed,
                      .batch_invariant = options.batch_invariant};
  for (const auto& [name, text] : byName(options.sizes, "--size"))
    request.sizes[name] = parseSize(name, text);
  return request;
}

Engine chooseEngine(const std::string& device) {
  if (device == "reference") return Engine::Reference;
  if (device != "cpu") {
    const std::optional<std::string> why = whyNoGpu();
    if (!why) return Engine::Cuda;
    if (device == "cuda") throw DeviceError(*why);
    fmt::print(stderr, "note: no GPU, so it runs on the CPU; 'fusewright devices' says why\n");
  }
  if (hasCpuBackEnd()) return Engine::Cpu;
  fmt::print(stderr, "note: this build has no CPU back end, so the reference evaluator runs it\n");
  return Engine::Reference;
}

/// The chip that the flags name or, by default, the one that `run` would use.
Chip chooseChip(const std::string& device, const std::string& arch) {
  if (device != "auto") return {device == "cpu", arch};
  if (!arch.empty()) return {!arch.starts_with("sm"), arch};
  return {hasCpuBackEnd() && whyNoGpu().has_value()};
}

BundleRequest bundleRequestOf(const Options& options) {
  if (!options.inputs.empty())
    throwUserError("a bundle is for any inputs; give its sizes with --size, not --input");
  BundleRequest request{.batch_invariant = options.batch_invariant};
  for (const auto& [name, text] : byName(options.sizes, "--size")) {
    const size_t dots = text.find("..");
    request.ranges[name] = {
        parseSize(name, text.substr(0, dots)),
        parseSize(name, dots == std::string::npos ? text : text.substr(dots + 2))};
  }
  std::istringstream list(options.arch);
  for (std::string arch; std::getline(list, arch, ',');)
    request.chips.push_back(chooseChip(options.device, arch));
  if (request.chips.empty()) request.chips.push_back(chooseChip(options.device, ""));
  return request;
}

bool isModel(const std::string& file) {
  return fs::path(file).extension() == ".onnx";
}

/// The options for loading a model. It takes out of `options` the sizes that are stated in terms of
/// others, such as total=past+length.
ModelOptions takeModelOptions(Options& options) {
  ModelOptions taken{.in_place_cache = options.in_place_cache};
  const auto is_stated = [](const std::string& pair) {
    const std::string_view text = std::string_view(pair).substr(pair.find('=') + 1);
    return std::ranges::any_of(text,
                               [](unsigned char c) { return std::isalpha(c) != 0 || c == '_'; });
  };
  const auto stated = std::ranges::stable_partition(options.sizes, std::not_fn(is_stated));
  taken.sizes = byName({stated.begin(), stated.end()}, "--size");
  options.sizes.erase(stated.begin(), stated.end());
  return taken;
}

using Calls = std::vector<std::pair<Executable, Call>>;

/// Loads a .fuse file, a bundle or an ONNX model, and makes the call that the options describe.
/// `make` supplies the arguments, except for a model. A model may have several fusions, and then
/// all but the last are run to find their calls.
Calls callsIn(const std::string& file, Options options,
              Call (*make)(const Fusion&, const CallRequest&)) {
  if (isModel(file)) {
    const ModelOptions loading = takeModelOptions(options);
    const Engine host =
        hasCpuBackEnd() && options.device != "reference" ? Engine::Cpu : Engine::Reference;
    const bool runs_on_gpu =
        make == makeCall && options.device != "cpu" && options.device != "reference" && !whyNoGpu();
    return LoadedModel(file, loading)
        .callsFor(requestOf(options), runs_on_gpu ? Engine::Cuda : host);
  }
  const Executable executable = Executable::load(file);
  return {{executable, make(executable.fusion(), requestOf(options))}};
}

/// The text that `describe` gives for each call. Several are numbered, if there is a `comment`
/// mark.
std::string textOfEach(const Calls& calls, std::string_view comment,
                       const std::function<std::string(const Fusion&, const Call&)>& describe) {
  std::string text;
  for (size_t number = 0; number < calls.size(); ++number) {
    if (calls.size() > 1 && !comment.empty())
      text += fmt::format("{} fusion {} of {}\n", comment, number + 1, calls.size());
    text += describe(calls[number].first.fusion(), calls[number].second);
  }
  return text;
}

/// Throws if the outputs cannot be written there. It is called before the run, which may be long.
void checkOutputPath(const fs::path& path, const std::vector<std::string>& names,
                     const ReadLog& reads) {
  if (path.empty()) return;
  reads.refuseToOverwrite(path);
  if (path.extension() == ".safetensors") return;
  if (path.extension() == ".npy")
    throwUserError(
        "--output takes a folder, which gets NAME.npy for each output, or a .safetensors file");
  if (std::error_code missing; fs::exists(path, missing) && !fs::is_directory(path, missing))
    throwUserError("cannot write in the folder '{}': it is a file", path.string());
  for (const std::string& name : names) {
    // A model's outputs may have any name.
    if (name.find('/') != std::string::npos)
      throwUserError("the output '{}' cannot be a file's name; give --output a .safetensors file",
                     name);
    reads.refuseToOverwrite(path / (name + ".npy"));
  }
}

void saveOutputs(const fs::path& path, const std::vector<std::string>& names,
                 const std::vector<Tensor>& outputs) {
  NamedTensors named;
  for (size_t i = 0; i < names.size(); ++i) named.emplace_back(names[i], outputs[i]);
  if (path.extension() == ".safetensors")
    saveSafetensors(path, named);
  else
    saveNpyFolder(path, named);
}

void writeBundle(Options options) {
  ReadLog reads;
  const std::string& file = options.files[0];
  const ModelOptions loading = isModel(file) ? takeModelOptions(options) : ModelOptions();
  const BundleRequest request = bundleRequestOf(options);
  // Note the file now, since compileBundle reads it only once the work has begun.
  ReadLog::note(file);
  const std::optional<Fusion> model =
      isModel(file) ? std::optional(LoadedModel(file, loading).onlyFusion()) : std::nullopt;
  reads.refuseToOverwrite(options.output);
  writeFile(options.output, model ? compileBundle(*model, request) : compileBundle(file, request));
}

/// Lists the slowest kernels, and sums up the others.
void printKernelTimes(std::vector<KernelTime> kernels) {
  constexpr size_t listed = 20;
  std::ranges::stable_sort(kernels, std::greater(), &KernelTime::microseconds);
  double total = 0;
  for (const KernelTime& kernel : kernels) total += kernel.microseconds;
  if (kernels.size() > listed) {
    KernelTime others{.name = fmt::format("{} others", kernels.size() - listed + 1)};
    for (; kernels.size() >= listed; kernels.pop_back())
      others.microseconds += kernels.back().microseconds;
    kernels.push_back(others);
  }
  for (const auto& [name, result, microseconds] : kernels)
    fmt::print("  {:>10.2f} us {:>5.1f}%  {}{}\n", microseconds, 100 * microseconds / total, name,
               result.empty() ? "" : ", for '" + result + "'");
}

void printRow(const BenchResult& result, bool is_first) {
  if (is_first)
    fmt::print("{:<28}{:>10}{:>12}{:>9}{:>12}{:>9}\n", result.device, "MB", "us", "GB/s", "copy us",
               "of copy");
  fmt::print("{:<28}{:>10.1f}{:>12.2f}{:>9.1f}{:>12.2f}{:>9.3f}\n", result.name,
             static_cast<double>(result.bytes) / 1e6, result.microseconds,
             result.gigabytesPerSecond(), result.copy_microseconds, result.ofCopy());
  for (const TunedSchedule& tried : result.schedules)
    fmt::print("  kernel {} {:>10.2f} us {:>6.3f} {} {}\n", tried.kernel, tried.microseconds,
               result.copy_microseconds / tried.microseconds, tried.is_chosen ? "*" : " ",
               tried.schedule);
  printKernelTimes(result.kernels);
}

/// Each kind of code is for one kind of chip.
Chip chipForCode(Emit emit, const Options& options) {
  const bool for_cpu = emit == Emit::Llvm || emit == Emit::Assembly;
  if (options.device == (for_cpu ? "cuda" : "cpu"))
    throwUserError("--emit {} is not for --device {}; use {}", options.emit, options.device,
                   for_cpu ? "cuda, ptx or cubin" : "llvm or asm");
  return {for_cpu, options.arch};
}

}  // namespace

std::vector<std::string> emitNames() {
  std::vector<std::string> names;
  for (const EmitChoice& choice : emit_choices) names.emplace_back(choice.name);
  return names;
}

int runCommand(const Options& options) {
  ReadLog reads;
  const Calls calls = callsIn(options.files[0], options, makeCall);
  const auto& [executable, call] = calls.back();
  const Fusion& fusion = executable.fusion();
  const std::vector<std::string> names = fusion.outputNames();
  checkOutputPath(options.output, names, reads);
  const Engine engine = chooseEngine(options.device);
  const std::vector<Tensor> outputs = runCall(executable, call, engine, options.seed);

  for (size_t i = 0; i < names.size(); ++i) fmt::print("{}: {}\n", names[i], preview(outputs[i]));
  if (!options.output.empty()) saveOutputs(options.output, names, outputs);
  if (!options.check) return 0;
  if (engine == Engine::Reference) {
    fmt::print("check skipped: these outputs are the reference evaluator's own\n");
    return 0;
  }
  std::vector<std::string> differences;
  for (const auto& [checked, checked_call] : calls) {
    const std::vector<Tensor> results =
        &checked == &executable ? outputs : runCall(checked, checked_call, engine, options.seed);
    std::ranges::move(
        differencesFromReference(checked.fusion(), checked_call, engine, options.seed, results),
        std::back_inserter(differences));
  }
  for (const std::string& difference : differences)
    fmt::print(stderr, "check failed: {}\n", difference);
  if (differences.empty()) fmt::print("check passed: the outputs match the reference evaluator\n");
  return differences.empty() ? 0 : exit_failed;
}

int compileCommand(const Options& options) {
  if ((options.emit == "cubin" || options.emit == "bundle") && options.output.empty())
    throwUserError("a {} is binary; name a file for it with -o", options.emit);
  const auto& what = std::ranges::find(emit_choices, options.emit, &EmitChoice::name)->what;
  const auto* code = std::get_if<Emit>(&what);
  if (code != nullptr && *code == Emit::Bundle) {
    writeBundle(options);
    return 0;
  }
  const Chip chip =
      code != nullptr ? chipForCode(*code, options) : chooseChip(options.device, options.arch);
  ReadLog reads;
  const Calls calls = callsIn(options.files[0], options, describeCall);
  reads.refuseToOverwrite(options.output);
  if (calls.size() > 1 && options.emit == "cubin")
    throwUserError("the model runs as {} fusions, and a cubin holds one", calls.size());
  const std::string text =
      textOfEach(calls, code != nullptr ? "" : "#", [&](const Fusion& fusion, const Call& call) {
        return code != nullptr ? compileCall(fusion, call, chip, *code)
                               : printStage(fusion, call, chip, std::get<CompilerStage>(what));
      });
  if (options.output.empty())
    fmt::print("{}", text);
  else
    writeFile(options.output, text);
  return 0;
}

int explainCommand(const Options& options) {
  const std::string& file = options.files[0];
  const Chip chip = chooseChip(options.device, options.arch);
  const bool can_run = options.arch.empty() && (chip.is_cpu ? hasCpuBackEnd() : !whyNoGpu());
  const bool is_timed = options.time_kernels || (options.html && isModel(file) && can_run);
  const Calls calls = callsIn(file, options, is_timed ? makeCall : describeCall);
  const auto describe = [&](const Fusion& fusion, const Call& call) {
    Report report = explain(fusion, call, chip);
    if (is_timed)
      report.times = timeKernels(fusion, call, chip.is_cpu ? Engine::Cpu : Engine::Cuda);
    return options.html ? asHtml(report) : options.json ? asJson(report) : asText(report);
  };
  fmt::print("{}", textOfEach(calls, options.html || options.json ? "" : "#", describe));
  return 0;
}

int benchCommand(const Options& options) {
  // A mistake in the last file should not wait for the timing of the others.
  for (const std::string& file : options.files) {
    if (!isModel(file)) Executable::load(file);
  }
  const Engine engine = chooseEngine(options.device);
  std::vector<BenchResult> results;
  for (const std::string& file : options.files) {
    for (const auto& [executable, call] : callsIn(file, options, makeCall)) {
      results.push_back(bench(executable.fusion(), call, engine, options.tune));
      if (options.time_kernels || isModel(file))
        results.back().kernels = timeKernels(executable.fusion(), call, engine);
      if (!options.json) printRow(results.back(), /*is_first=*/results.size() == 1);
    }
  }
  if (options.json) fmt::print("{}", asJson(results));
  return 0;
}

int formatCommand(const Options& options) {
  int status = 0;
  for (const std::string& file : options.files) {
    const std::string text = readFile(file);
    const std::string formatted = formatSource(text, file);
    if (!options.check && !options.write) fmt::print("{}", formatted);
    if (formatted == text) continue;
    if (options.write) writeFile(file, formatted);
    if (options.check) {
      fmt::print("{} is not formatted\n", file);
      status = exit_failed;
    }
  }
  return status;
}

int cacheCommand(const Options& options) {
  const DiskCache cache = DiskCache::fromEnvironment();
  if (cache.folder.empty()) {
    fmt::print("the disk cache is off; set FUSEWRIGHT_CACHE_DIR to a folder\n");
    return 0;
  }
  if (options.clear) cache.clear();
  const DiskCache::Usage usage = cache.usage();
  if (!usage.problem.empty())
    throw DeviceError(fmt::format("the cache {} is not used: {}", cache.folder, usage.problem));
  fmt::print("folder   {}\nentries  {}\nsize     {:.2f} of {} MiB\n", cache.folder, usage.entries,
             static_cast<double>(usage.bytes) / (1 << 20), cache.limit_bytes >> 20);
  return 0;
}

int devicesCommand(const Options& /*options*/) {
  fmt::print("{}", describeDevices());
  return 0;
}

}  // namespace fusewright::cli
