#pragma once

#include <cstdint>
#include <mutex>
#include <source_location>
#include <string_view>

#include "engine/console.h"
#include "engine/disclosures.h"
#include "engine/last_words.h"
#include "engine/observer.h"
#include "mlperf/mllog.h"

namespace lockstep {

/// Keeps a timed run's MLLOG file, on one rank. Once the clock has started, the last record is one
/// `run_stop`, also if the run throws or a signal ends it.
class MlperfLog final : public Observer {
 public:
  /// Writes the records that precede initialisation. An earlier file is kept under another name.
  MlperfLog(const Task& task, const Recipe& recipe, const Disclosures& disclosures,
            bool are_caches_clear, Console& console);
  MlperfLog(const MlperfLog&) = delete;
  MlperfLog& operator=(const MlperfLog&) = delete;
  ~MlperfLog() override;

  void start_clock();
  /// The task's data is open now. Logs what only that could tell, and opens the first block.
  void start_training();

  void on_step(const StepReport& report) override;
  void before_evaluation(const Progress& progress) override;
  void on_evaluation(const EvalReport& report) override;

 private:
  enum class Clock : uint8_t { waiting, running, stopped };

  void write(std::string_view key, const Json& value, const Json& metadata = Json::object(),
             std::source_location caller = std::source_location::current());
  void write_identity(const Disclosures& disclosures);
  void write_hyperparameters();
  void write_schedule();
  void stop_clock(std::string_view status);
  BatchSchedule schedule() const;

  const Task& task_;
  const Recipe& recipe_;
  bool is_open_division_;
  std::mutex mutex_;  ///< For the three below, which a signal's thread also uses.
  mlperf::LogWriter writer_;
  Clock clock_ = Clock::waiting;
  Progress progress_;
  LastWords last_words_;
};

}  // namespace lockstep
