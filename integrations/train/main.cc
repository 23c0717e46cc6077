// tierline policy train. A program of its own, so that no other command needs XGBoost.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <format>
#include <fstream>
#include <print>
#include <ranges>
#include <vector>

#include "../cli/terminal.h"
#include "tierline/allocator/os/file.h"
#include "tierline/offload/options.h"
#include "tierline/offload/simulator/simulator.h"
#include "tierline/policy/trainer/fit.h"

namespace tierline::cli {
namespace {

namespace fs = std::filesystem;

struct Request {
  std::vector<fs::path> traces;
  std::string output;
  std::uint32_t seed = 0;
  bool inverted = false;
};

// A slip of the shell's patterns easily names a trace here.
void refuse_to_overwrite(const fs::path& output) {
  if (!fs::exists(output)) return;
  std::string start(Model::kMagic.size(), '\0');
  if (fs::is_regular_file(output)) {
    std::ifstream(output).read(start.data(), std::ssize(start));
    if (start == Model::kMagic || fs::is_empty(output)) return;
  }
  throw Error(std::format("'{}' exists and is no model; name another file", output.native()));
}

void train(const Request& request) {
  const fs::path output = read_output_path(request.output);
  refuse_to_overwrite(output);
  const Progress progress;
  std::mt19937_64 random(request.seed);
  Examples examples;
  for (const auto [number, trace] : std::views::enumerate(request.traces)) {
    progress.show(std::format("reading trace {} of {}", number + 1, request.traces.size()));
    Simulator simulator(trace, std::nullopt);
    examples.add(simulator.script(simulator.ram_for(0.2)), random);
    progress.clear();
    if (simulator.cut_short()) note_cut_short(trace);
  }
  if (request.inverted) examples.invert();
  const std::string bytes = fit(examples, request.seed, [&](double done) {
                              progress.show(std::format("fitting trees: {:.0f}%", done * 100));
                            }).serialize();
  progress.clear();

  // A job may be starting with the old model.
  const fs::path draft = std::format("{}.{}", output.native(), getpid());
  os::append(os::create_file(draft), bytes, draft);
  fs::rename(draft, output);
  std::println("Wrote {} ({}) from {} examples. Next: tierline policy eval --model MODEL TRACE...",
               legible(request.output), Bytes::of(bytes.size()).str(), examples.scores.size());
}

int dispatch(int argc, char** argv) {
  CLI::App app("Train the predictor on traces", "tierline policy train");
  Request request;
  app.add_option("TRACE", request.traces, "From tierline run --trace")->required();
  app.add_option("-o,--output", request.output, "The model to write")
      ->type_name("FILE")
      ->required();
  app.add_option("--seed", request.seed, "The same traces and seed give the same model [0]");
  app.add_flag("--inverted", request.inverted, "Learn the opposite, to try the shield with");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw Error(std::format("{}; see: tierline policy train --help", error.what()));
  }
  train(request);
  return 0;
}

}  // namespace
}  // namespace tierline::cli

int main(int argc, char** argv) {
  try {
    return tierline::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tierline: %s\n", error.what());
    return 2;
  }
}
