#include "mlperf/split_size.h"

#include "base/text.h"
#include "mlperf/mllog.h"

namespace lockstep::mlperf {

std::optional<SplitSize> size_of_split(const Path& folder) {
  std::error_code failure;
  if (!exists(folder, failure)) return SplitSize{kEvalSamples, true};
  // An index holds an offset for each sample, and one for the end.
  int64_t samples = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    if (entry.path().extension() != ".tar") continue;
    const uintmax_t bytes = std::filesystem::file_size(entry.path().string() + ".idx", failure);
    if (failure || bytes < sizeof(uint64_t)) return std::nullopt;
    samples += static_cast<int64_t>(bytes / sizeof(uint64_t)) - 1;
  }
  if (samples > 0) return SplitSize{samples};
  return is_directory(folder / "val", failure) ? size_of_split(folder / "val") : std::nullopt;
}

std::string to_string(const SplitSize& size) {
  return counted(size.samples, "sample") +
         (size.is_assumed ? " (the benchmark's, as the data is not on this machine)" : "");
}

}  // namespace lockstep::mlperf
