#include "report.h"

#include <filesystem>
#include <format>
#include <fstream>
#include <memory>
#include <print>
#include <system_error>

#include "report/figures.h"
#include "report/page.h"
#include "report/perfetto.h"
#include "report/text.h"
#include "terminal.h"
#include "tierline/offload/options.h"

namespace tierline::cli {
namespace report {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOtherMemory =
    "That is for tensors alone. Add the job's other memory, which this trace does not tell.";

struct Request {
  std::string trace;
  std::string page;
  std::optional<std::string> perfetto;
  std::optional<std::string> spill_rate;
  bool force = false;
  bool json = false;
};

template <typename Work>
auto during(const char* what, Work work) {
  const Progress progress;
  progress.show(what);
  return work();
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(a, error), error);
  return !error && resolved == fs::weakly_canonical(fs::absolute(b, error), error);
}

void check_output(const Request& request, const std::string& path, std::string_view signature) {
  const auto refusal = [&](std::string_view why) {
    return Error(std::format("cannot write {}: {}.", legible(path), why));
  };
  if (path.empty()) throw Error("the name of an output file is empty.");
  if (is_same_file(path, request.trace)) throw refusal("it is the trace. Name another file");
  std::error_code error;
  if (fs::is_directory(path, error)) throw refusal("it is a folder. Name a file");
  if (!fs::is_directory(fs::absolute(path).parent_path(), error)) {
    throw refusal("its folder does not exist. Create it, or name another file");
  }
  if (request.force || !fs::is_regular_file(path, error) || fs::is_empty(path, error)) return;
  std::string start(signature.size(), '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (start != signature) {
    throw refusal("it exists, and is not an earlier report. Name another file, or add --force");
  }
}

void check(const Request& request) {
  check_output(request, request.page, kPageSignature);
  if (!request.perfetto) return;
  check_output(request, *request.perfetto, Perfetto::kSignature);
  if (is_same_file(request.page, *request.perfetto)) {
    throw Error(
        std::format("the page and --perfetto are both {}. Name two files.", legible(request.page)));
  }
}

// As it would be typed, rounded up.
std::string ram_option(Bytes ram) { return std::format("{}M", ram.round_up(MiB(1)) / MiB(1)); }

void print(const Request& request, const Survey& survey, const Account& account,
           const std::optional<Curve>& curve) {
  const auto size = [](const Flow& flow) {
    return Bytes(static_cast<std::int64_t>(std::min(flow.total(), 9e18))).str();
  };
  std::println("{}: {:.1f} s, {} step{}, up to {} of tensors", legible(request.trace),
               seconds(survey.length), survey.steps, survey.steps == 1 ? "" : "s",
               account.classes.peak().str());
  if (survey.version == 1) {
    std::println("A trace of version 1 does not say what moved.");
  } else if (account.read.total() + account.written.total() == 0) {
    std::println("Nothing moved.");
  } else {
    std::println("Read {}, wrote {}, and stalled for {:.2f} s.", size(account.read),
                 size(account.written), account.stalled.total());
  }
  if (curve) {
    std::println(
        "The least budget for 95% speed, as simulated:\n  tierline run --ram {} -- COMMAND",
        ram_option(curve->recommended));
    if (!survey.conditions) std::println("{}", kOtherMemory);
  }
  if (request.perfetto) {
    std::println("Wrote {}, which https://ui.perfetto.dev opens.", legible(*request.perfetto));
  }
  std::println("Wrote {}. To see it:\n  xdg-open {}", legible(request.page),
               shell_word(request.page));
}

void make(const Request& request) {
  const std::optional<Bytes> rate = request.spill_rate.transform(read_rate);
  check(request);
  const Survey found = during("reading the trace", [&] { return survey(request.trace); });
  if (found.cut_short) note_cut_short(request.trace);
  const std::optional<Curve> curve =
      during("simulating budgets", [&] { return speed_curve(request.trace, rate); });
  const Account sums = during("adding up", [&] {
    if (!request.perfetto) return account(request.trace, found, nullptr);
    Perfetto perfetto(*request.perfetto, found);
    Account result = account(request.trace, found, &perfetto);
    perfetto.finish();
    return result;
  });

  boost::json::object figures = summary(found, sums, curve);
  boost::json::object shown = figures;
  shown["trace"] = legible(fs::path(request.trace).filename().native());
  shown["details"] = details(found, sums);
  if (curve) shown["ram_option"] = ram_option(curve->recommended);
  if (!found.conditions) shown["caveat"] = kOtherMemory;
  os::append(os::create_file(request.page), page(shown), request.page);
  if (!request.json) return print(request, found, sums, curve);
  figures["page"] = legible(request.page);
  std::println("{}", boost::json::serialize(figures));
}

}  // namespace
}  // namespace report

void add_report(CLI::App& app) {
  const auto request = std::make_shared<report::Request>();
  CLI::App& command =
      *app.add_subcommand("report", "Show where a trace's memory and time went, as a page");
  command.footer("Record a trace with: tierline run --trace train.trace -- python train.py");
  command.add_option("TRACE", request->trace, "The trace")->required()->type_name("");
  const CLI::Option* output =
      command.add_option("-o,--output", request->page, "The page [beside the trace, as .html]")
          ->type_name("FILE");
  command.add_option("--perfetto", request->perfetto, "Also export every event for Perfetto")
      ->type_name("FILE");
  command
      .add_option("--spill-rate", request->spill_rate,
                  "The disk speed to simulate, such as 2G [as in the trace]")
      ->type_name("RATE");
  command.add_flag("--force", request->force, "Replace files that are not earlier reports");
  command.add_flag("--json", request->json, "Print the figures as JSON");
  command.callback([request, output] {
    if (output->empty()) {
      std::string_view stem = request->trace;
      if (stem.ends_with(".trace")) stem.remove_suffix(std::string_view(".trace").size());
      request->page = std::string(stem) + ".html";
    }
    report::make(*request);
  });
}

}  // namespace tierline::cli
