#include "data/flux/ingest.h"

#include <algorithm>
#include <deque>
#include <future>
#include <semaphore>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/flux/folders.h"
#include "data/flux/listing.h"
#include "formats/arrow_rows.h"
#include "formats/http.h"

namespace lockstep::flux_data {
namespace {

/// Brings files to hand in order, verified, while the one before is converted.
class Prefetcher {
 public:
  Prefetcher(const IngestJob& job, std::vector<SourceFile> files, Path downloads)
      : files_(std::move(files)),
        downloads_(std::move(downloads)),
        depth_(job.prefetch_depth),
        retries_(job.retries),
        workers_(job.max_workers) {
    retries_.stop = stop_.get_token();
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { stop_.request_stop(); }

  /// Calls `use` with the next file's path. A download is removed once that has gone well.
  void use_next(const std::function<void(const Path&)>& use) {
    while (std::ssize(coming_) < depth_ && used_ + coming_.size() < files_.size()) {
      const size_t index = used_ + coming_.size();
      coming_.push_back(std::async(std::launch::async, [this, index] { return fetch(index); }));
    }
    const Path path = coming_.front().get();
    coming_.pop_front();
    use(path);
    if (is_web_address(files_[used_++].location)) remove(path);
  }

 private:
  Path fetch(size_t index) {
    workers_.acquire();
    const auto give_back = [](std::counting_semaphore<>* workers) { workers->release(); };
    const std::unique_ptr<std::counting_semaphore<>, decltype(give_back)> turn(&workers_);
    const SourceFile& file = files_[index];
    if (stop_.stop_requested()) return {};
    if (!is_web_address(file.location)) {
      verify_local(file);
      return file.location;
    }
    Path path = downloads_ / fmt::format("{}-{}", *file.md5, Path(file.name).filename().string());
    download_file(file.location, *file.md5, path, retries_);
    return path;
  }

  std::vector<SourceFile> files_;
  Path downloads_;
  int64_t depth_;
  Retries retries_;
  std::stop_source stop_;
  std::counting_semaphore<> workers_;
  size_t used_ = 0;
  std::deque<std::future<Path>> coming_;  ///< Last, so its threads end before the rest does.
};

ShardSource shard_source(const SourceFile& file) {
  if (file.md5) return {file.name, *file.md5};
  const Path path = file.location;
  return {file.name, fmt::format("{} bytes at {}", file_size(path),
                                 last_write_time(path).time_since_epoch().count())};
}

std::vector<std::string> arrow_columns() {
  std::vector<std::string> columns;
  columns.reserve(kArrays.size() + 2);
  for (const ArrayName& name : kArrays) columns.emplace_back(name.column);
  columns.insert(columns.end(), {"__key__", "timestep"});
  return columns;
}

StoredSample sample_in(const std::vector<ArrowCell>& cells, int64_t number) {
  StoredSample sample{.key = fmt::format("{:08}", number)};
  for (size_t index = 0; index < kArrays.size(); ++index) {
    const auto* bytes = std::get_if<std::string_view>(&cells[index]);
    if (bytes == nullptr) throw InputError("it has no bytes in `{}`", kArrays[index].column);
    sample.arrays[index] = *bytes;
  }
  const ArrowCell& key = cells[kArrays.size()];
  if (const auto* text = std::get_if<std::string_view>(&key)) sample.key = *text;
  if (const auto* integer = std::get_if<int64_t>(&key)) sample.key = std::to_string(*integer);
  if (const auto* integer = std::get_if<int64_t>(&cells.back())) sample.timestep = *integer;
  if (std::holds_alternative<std::string_view>(cells.back())) {
    throw InputError("its `timestep` is not an integer");
  }
  return sample;
}

void convert(const Path& arrow, const SourceFile& file, int64_t number, SplitWriter& writer) {
  const int64_t first = writer.samples_before(number);
  int64_t row = 0;
  writer.write_shard(number, [&](const SplitWriter::AddSample& add) {
    const auto add_row = [&](const std::vector<ArrowCell>& cells) {
      try {
        add(sample_in(cells, first + row));
      } catch (const InputError& error) {
        throw InputError("row {}: {}", row, error.what());
      }
      ++row;
    };
    try {
      read_arrow_rows(arrow, arrow_columns(), add_row);
    } catch (const InputError& error) {
      throw InputError("{}: {}", file.location, error.what());
    }
  });
}

}  // namespace

SplitReport ingest_split(const IngestJob& job, const IngestPart& part) {
  std::vector<SourceFile> files = list_source(part.source, job.retries);
  // Beside its rows, `datasets` caches the results of maps and shuffles as Arrow files.
  std::erase_if(files, [](const SourceFile& file) {
    return !file.name.ends_with(".arrow") || (!file.md5 && file.name.starts_with("cache-"));
  });
  if (files.empty()) throw InputError("{} has no .arrow files", part.source);
  std::vector<ShardSource> sources(files.size());
  std::ranges::transform(files, sources.begin(), shard_source);
  SplitWriter writer(job.output, part.folder, std::move(sources));

  const int64_t count = std::min(std::ssize(files), job.max_files.value_or(std::ssize(files)));
  std::vector<SourceFile> missing;
  for (int64_t number = 0; number < count; ++number) {
    if (!writer.has_shard(number)) missing.push_back(files[number]);
  }
  Prefetcher prefetcher(job, std::move(missing), records_folder(writer.folder()) / "downloads");
  for (int64_t number = 0; number < count; ++number) {
    if (writer.has_shard(number)) continue;
    prefetcher.use_next([&](const Path& arrow) { convert(arrow, files[number], number, writer); });
    if (!job.retries.announce) continue;
    job.retries.announce(fmt::format("{}: shard {} of {}, from {}", part.folder, number + 1,
                                     with_commas(count), files[number].name));
  }
  return writer.finish();
}

void ingest_empty_encodings(const IngestJob& job, const IngestPart& part) {
  const std::vector<SourceFile> files = list_source(part.source, job.retries);
  remove(job.output / part.folder / kSyntheticMark);
  for (const std::string_view name : {kEmptyT5, kEmptyClip}) {
    const auto file = std::ranges::find_if(
        files, [&](const SourceFile& listed) { return Path(listed.name).filename() == name; });
    if (file == files.end()) throw InputError("{} has no {}", part.source, name);
    const Path path = job.output / part.folder / name;
    if (file->md5 && exists(path) && md5_of_file(path) == *file->md5) continue;
    Prefetcher(job, {*file}, path.parent_path()).use_next([&](const Path& fetched) {
      write_atomically(path, read_file(fetched));
    });
  }
}

}  // namespace lockstep::flux_data
