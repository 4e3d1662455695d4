// The command line's flags, and the exit status of each kind of error.
#include <CLI/CLI.hpp>

#include "commands.h"
#include "interrupts.h"
#include "support/library_thread.h"

namespace fusewright::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", FUSEWRIGHT_VERSION);
    app_.require_subcommand(1);

    CLI::App& run =
        addCall("run", "Run a fusion. Inputs that are not given are seeded random.", runCommand, 1);
    addDevice(run);
    run.add_option("--output", options_.output,
                   "A folder for NAME.npy files, or a .safetensors file");
    run.add_flag("--check", options_.check, "Compare with the reference evaluator");

    CLI::App& compile =
        addCall("compile", "Write a fusion's kernels, or an earlier stage. Needs no GPU.",
                compileCommand, 1);
    addChip(compile);
    compile.add_option("--emit", options_.emit, "What to write")
        ->required()
        ->check(CLI::IsMember(emitNames()));
    compile.add_option("-o,--output", options_.output,
                       "Where to write it (default: standard output)");

    CLI::App& explain = addCall(
        "explain", "Show the segments and schedules, and why. Needs no GPU.", explainCommand, 1);
    addChip(explain);
    CLI::Option* json = explain.add_flag("--json", options_.json, "Print JSON");
    explain
        .add_flag("--html", options_.html,
                  "Print a web page with the graph and the kernels' source")
        ->excludes(json);
    explain
        .add_flag("--time-kernels", options_.time_kernels,
                  "Run the call, and show the time of each kernel (default for a model's --html)")
        ->excludes("--arch");

    CLI::App& bench =
        addCall("bench", "Time fusions beside a copy of the same bytes.", benchCommand, any_number);
    addDevice(bench);
    bench.add_flag("--tune", options_.tune, "Also time other valid schedules for each kernel");
    bench.add_flag("--time-kernels", options_.time_kernels,
                   "Also show the time of each kernel (default for a model)");
    bench.add_flag("--json", options_.json, "Print JSON");

    CLI::App& format = add("fmt", "Print .fuse files in the standard layout.", formatCommand);
    addFiles(format, any_number);
    CLI::Option* write = format.add_flag("-w,--write", options_.write, "Rewrite the files instead");
    format.add_flag("--check", options_.check, "Only list the files that would change")
        ->excludes(write);

    add("cache", "Show the disk cache of compiled kernels.", cacheCommand)
        .add_flag("--clear", options_.clear, "Remove its entries first");

    add("devices", "List what fusions can run on, and the libraries that were found.",
        devicesCommand);
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : exit_bad_input;
    }
    int status = 0;
    runOnLargeStack([&] { status = command_(options_); });
    if (std::fflush(stdout) != 0) throw DeviceError("cannot write to standard output");
    return status;
  }

 private:
  using Command = int (*)(const Options&);
  static constexpr int any_number = -1;

  CLI::App& add(const std::string& name, const std::string& description, Command command) {
    return *app_.add_subcommand(name, description)->callback([this, command] {
      command_ = command;
    });
  }

  void addFiles(CLI::App& app, int count) {
    app.add_option("FILE", options_.files, "A .fuse file, a bundle or an .onnx model")
        ->required()
        ->expected(count)
        ->allow_extra_args(count != 1);
  }

  CLI::App& addCall(const std::string& name, const std::string& description, Command command,
                    int files) {
    CLI::App& app = add(name, description, command);
    addFiles(app, files);
    app.add_option("--input", options_.inputs,
                   "NAME=FILE.npy, NAME=FILE.safetensors:KEY or NAME=NUMBER")
        ->allow_extra_args(false);
    app.add_option("--size", options_.sizes,
                   "NAME=NUMBER, for a named size; NAME=LOW..HIGH for a bundle; such as "
                   "total=past+length for a model")
        ->allow_extra_args(false);
    app.add_flag("--batch-invariant", options_.batch_invariant,
                 "Give each row the same bits in any batch")
        ->envname("FUSEWRIGHT_BATCH_INVARIANT");
    app.add_flag("--in-place-cache", options_.in_place_cache, "Update a model's KV cache in place");
    return app;
  }

  void addDevice(CLI::App& app) {
    app.add_option("--device", options_.device, "Where to run")
        ->check(CLI::IsMember({"auto", "cuda", "cpu", "reference"}))
        ->capture_default_str();
    app.add_option("--seed", options_.seed, "For random inputs and random ops")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
  }

  void addChip(CLI::App& app) {
    app.add_option("--device", options_.device, "What to compile for")
        ->check(CLI::IsMember({"auto", "cuda", "cpu"}))
        ->capture_default_str();
    app.add_option("--arch", options_.arch,
                   "Such as sm_90 or, with --device cpu, x86-64-v4 (default: this machine's). A "
                   "bundle takes a list");
  }

  CLI::App app_{"A JIT fusion compiler for tensor operations.", "fusewright"};
  Options options_;
  Command command_ = nullptr;
};

int fail(const char* message, int status) {
  std::fprintf(stderr, "error: %s\n", message);
  return status;
}

}  // namespace
}  // namespace fusewright::cli

int main(int argc, char** argv) {
  using namespace fusewright;
  try {
    cli::cleanUpOnInterrupt();
    return cli::CommandLine().run(argc, argv);
  } catch (const UserError& error) {
    return cli::fail(error.what(), cli::exit_bad_input);
  } catch (const std::bad_alloc&) {
    return cli::fail("out of memory", cli::exit_failed);
  } catch (const std::exception& error) {
    return cli::fail(error.what(), cli::exit_failed);
  }
}
