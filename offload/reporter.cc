#include "tierline/offload/reporter.h"

#include <format>
#include <ranges>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"

namespace tierline {

void Reporter::configure(const Options& options, BlockTable& blocks) {
  const bool same_trace = options.trace == options_.trace;
  options_ = options;
  if (!same_trace) start_trace(blocks);
}

bool Reporter::claim(Ledger& ledger, bool has_tensors, BlockTable& blocks) {
  if (!claimed_) {
    claimed_ = true;
    has_tensors_ = has_tensors;
    ledger_ = &ledger;
    suffix_ = ledger.claim_report(has_tensors);
    start_trace(blocks);
  }
  return suffix_.has_value();
}

void Reporter::after_fork_in_child() {
  trace_.reset();
  suffix_.reset();
  claimed_ = has_tensors_;
}

void Reporter::start_trace(BlockTable& blocks) {
  if (trace_) trace_->flush();
  trace_.reset();
  if (!suffix_ || options_.trace.empty()) return;
  TraceWriter& trace = trace_.emplace(options_.trace.string() + *suffix_);
  for (const std::string& name : operators_) trace.name_operator(name);
  blocks.for_each([&](PartId id, const BlockTable::Part& part) {
    const Block& block = *part.block;
    if (id != block.parts.front().part || blocks.find(block.range.data()) != &block) return;
    trace.write({.kind = Event::Kind::kAllocate, .origin = block.origin, .items = block.parts});
  });
}

OperatorId Reporter::name_operator(std::string_view name) {
  if (trace_) trace_->name_operator(name);
  operators_.emplace_back(name);
  return static_cast<OperatorId>(operators_.size() - 1);
}

void Reporter::record(Event event) {
  if (!trace_) return;
  event.time -= start_;
  trace_->write(event);
}

void Reporter::count(const Block& block, std::int64_t sign, const Holdings& holdings) {
  if (block.origin == Origin::kMalloc) {
    mallocs_ += block.size * sign;
    return;
  }
  figures_.tensors.set(figures_.tensors.now + (block.size * sign));
  // Later steps come close to the peak again, and by then the classes are better known.
  if (sign > 0 && figures_.tensors.now >= figures_.tensors.peak * 99 / 100)
    figures_.classes_at_peak = holdings;
}

void Reporter::sample(Bytes resident, Bytes frames) {
  if (sampling_) figures_.other.set(resident - frames + mallocs_);
}

Statistics Reporter::statistics(Duration now) const {
  Statistics figures = figures_;
  figures.elapsed = now - start_;
  if (ledger_ != nullptr) figures.ranks = ledger_->ranks();
  return figures;
}

void Reporter::finish(const Statistics& statistics) {
  if (!options_.quiet) {
    const bool named = statistics.ranks.own && (statistics.ranks.count > 1 || suffix_ != "");
    const std::string prefix = named ? std::format("rank {}: ", *statistics.ranks.own) : "";
    // In one write, since ranks end together.
    const std::string text(std::from_range,
                           std::views::join_with(summarise(statistics), "\ntierline: " + prefix));
    os::say(prefix + text);
  }
  if (trace_) trace_->flush();
  if (options_.stats.empty()) return;
  const std::filesystem::path path = options_.stats.string() + suffix_.value_or("");
  os::append(os::create_file(path), to_json(statistics) + '\n', path);
}

}  // namespace tierline
