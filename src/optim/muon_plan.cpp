#include "optim/muon_plan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

struct Job {
  MuonMatrix matrix;
  MeshKind mesh = MeshKind::dense;
  double cost = 0;
  int64_t turn = 0;  ///< Its place in its owner's queue.
};

/// Multiply-adds of one Newton-Schulz iteration on one matrix of the stack.
double cost_of(const ParamSpec& spec) {
  double cost = 0;
  for (const StridedRows& piece : muon_pieces_of(spec)) {
    const auto rows = static_cast<double>(piece.count * piece.repeats);
    const auto columns = static_cast<double>(spec.columns());
    const double shorter = std::min(rows, columns);
    cost += (2 * shorter * rows * columns) + (shorter * shorter * shorter);
  }
  return cost;
}

/// One job for each matrix of the parameter. For now the owner of each box is its source.
std::vector<Job> jobs_of(const Plan& plan, ParamId id, int stage) {
  const ParamSpec& spec = plan.param(id);
  const int64_t rows = spec.rows() / spec.stack();
  const MuonMatrix matrix{.param = id, .rows = rows, .columns = spec.columns()};
  std::vector<Job> jobs(spec.stack(), {.matrix = matrix, .mesh = spec.mesh, .cost = cost_of(spec)});
  const int ranks = plan.mesh.size(Axis::stage);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const HeldBox& held : plan.holding(id, (stage * ranks) + rank).boxes) {
      const Range& all = held.box.rows;
      for (int64_t index = all.begin / rows; index * rows < all.end; ++index) {
        const Range part = intersection(all, {index * rows, (index + 1) * rows});
        jobs[index].matrix.shares.push_back(
            {.rank = rank,
             .box = {shifted(part, -index * rows), held.box.columns},
             .first_row = held.first_row + part.begin - all.begin,
             .is_source = held.is_owned});
      }
    }
  }
  return jobs;
}

/// The holder with the least work so far; among equals, the one with the largest share.
int choose_owner(const MuonMatrix& matrix, const std::vector<double>& work) {
  const auto burden = [&](const MuonShare& share) {
    return std::pair(work[share.rank], -share.box.elements());
  };
  return std::ranges::min(matrix.shares, {}, burden).rank;
}

/// The owner is its own source for every box of which it has a copy.
void prefer_own_copies(MuonMatrix& matrix) {
  for (MuonShare& own : matrix.shares) {
    if (own.rank != matrix.owner) continue;
    const auto source = std::ranges::find_if(matrix.shares, [&](const MuonShare& share) {
      return share.is_source && share.box == own.box;
    });
    if (source != matrix.shares.end()) std::swap(source->is_source, own.is_source);
  }
}

/// Experts have few holders to choose from, so they go first and dense matrices even out the work.
/// Within each kind the costliest go first.
void assign_owners(std::vector<Job>& jobs, int ranks) {
  std::ranges::stable_sort(
      jobs, {}, [](const Job& job) { return std::pair(job.mesh != MeshKind::expert, -job.cost); });
  std::vector<double> work(ranks);
  std::vector<int64_t> queued(ranks);
  for (Job& job : jobs) {
    const int owner = choose_owner(job.matrix, work);
    job.matrix.owner = owner;
    prefer_own_copies(job.matrix);
    work[owner] += job.cost;
    job.turn = queued[owner]++;
  }
}

/// The elements in each rank's buffers during one round.
class RoundUsage {
 public:
  RoundUsage(int ranks, const MuonSettings& settings, Precision precision)
      : gather_cap_(elements_within(settings.gather_gb, precision)),
        update_cap_(elements_within(settings.update_gb, precision)),
        ranks_(ranks) {}

  /// False if that takes a buffer, which held something before, past its cap.
  bool add(const MuonMatrix& matrix) {
    bool fits = grow(ranks_[matrix.owner].gathered, matrix.rows * matrix.columns, gather_cap_);
    int64_t sent = 0;
    // A rank's shares follow each other.
    for (auto share = matrix.shares.begin(); share != matrix.shares.end();) {
      const int rank = share->rank;
      int64_t received = 0;
      for (; share != matrix.shares.end() && share->rank == rank; ++share) {
        received += share->box.elements();
      }
      fits &= grow(ranks_[rank].received, received, update_cap_);
      sent += received;
    }
    return grow(ranks_[matrix.owner].sent, sent, update_cap_) && fits;
  }

  void clear() { std::ranges::fill(ranks_, Buffers{}); }

 private:
  struct Buffers {
    int64_t gathered = 0;
    int64_t sent = 0;
    int64_t received = 0;
  };

  static bool grow(int64_t& used, int64_t more, int64_t cap) {
    return std::exchange(used, used + more) == 0 || used <= cap;
  }

  int64_t gather_cap_;
  int64_t update_cap_;
  std::vector<Buffers> ranks_;
};

/// The owners take turns, so that all of them have work in a round.
std::vector<MuonRound> deal_rounds(std::vector<Job> jobs, RoundUsage usage) {
  std::ranges::stable_sort(jobs, {}, &Job::turn);
  std::vector<MuonRound> rounds;
  for (Job& job : jobs) {
    if (rounds.empty() || !usage.add(job.matrix)) {
      rounds.emplace_back();
      usage.clear();
      usage.add(job.matrix);
    }
    rounds.back().push_back(std::move(job.matrix));
  }
  return rounds;
}

bool covers_once(const std::vector<StridedRows>& pieces, int64_t rows) {
  std::vector<bool> is_covered(rows);
  for (const StridedRows& piece : pieces) {
    for (int64_t index = 0; index < piece.repeats * piece.count; ++index) {
      const int64_t row =
          piece.first + (index / piece.count * piece.stride) + (index % piece.count);
      if (row >= rows || is_covered[row]) return false;
      is_covered[row] = true;
    }
  }
  return std::count(is_covered.begin(), is_covered.end(), true) == rows;
}

}  // namespace

bool is_for_muon(const ParamSpec& spec, const MuonSettings& settings) {
  const auto matches = [&](const std::string& glob) { return matches_glob(glob, spec.name); };
  return spec.kind == ParamKind::trained && !spec.is_vector() &&
         std::ranges::none_of(settings.adamw, matches);
}

std::vector<StridedRows> muon_pieces_of(const ParamSpec& spec) {
  std::vector<StridedRows> pieces = spec.muon_pieces;
  if (pieces.empty()) {
    for (const Range& part : spec.part_rows()) {
      pieces.push_back({.first = part.begin, .count = part.size(), .stride = part.size()});
    }
  }
  const int64_t rows = spec.rows() / spec.stack();
  if (!covers_once(pieces, rows)) {
    throw Error("the pieces declared for {} do not cover each of its {} rows once", spec.name,
                rows);
  }
  // A head may lack one kind of channel altogether.
  std::erase_if(pieces, [](const StridedRows& piece) { return piece.count == 0; });
  return pieces;
}

int64_t elements_within(double gigabytes, Precision precision) {
  constexpr double kMostElements = 1e18;  // Keeps any cap within 64 bits.
  const double element_bytes = precision == Precision::bf16 ? 2 : 4;
  return static_cast<int64_t>(std::min(gigabytes * 1e9 / element_bytes, kMostElements));
}

std::vector<MuonRound> plan_muon(const Plan& plan, const MuonSettings& settings, int stage) {
  std::vector<Job> jobs;
  for (const ParamId id : plan.params_of(stage)) {
    if (plan.param_stages[id].front() != stage || !is_for_muon(plan.param(id), settings)) continue;
    std::ranges::move(jobs_of(plan, id, stage), std::back_inserter(jobs));
  }
  const int ranks = plan.mesh.size(Axis::stage);
  assign_owners(jobs, ranks);
  return deal_rounds(std::move(jobs), RoundUsage(ranks, settings, plan.precision));
}

}  // namespace lockstep
