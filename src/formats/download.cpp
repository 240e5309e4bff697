#include "formats/download.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "formats/http.h"

namespace lockstep {
namespace {

/// Counts the failed tries of one download.
class Patience {
 public:
  Patience(const std::string& address, const Retries& retries)
      : address_(address), retries_(retries), pause_(retries.first_pause) {}

  void renew() {
    failures_ = 0;
    pause_ = retries_.first_pause;
  }

  /// Returns when it is time for another try, and throws if there is to be none.
  void endure(const HttpResult& failure) {
    if (failure.kind == HttpResult::Kind::lasting_fault || retries_.stop.stop_requested()) {
      throw InputError("cannot fetch {}: {}", address_, failure.cause);
    }
    if (failures_++ == retries_.count) {
      throw InputError("cannot fetch {} in {}: {}", address_, counted(failures_, "try", "tries"),
                       failure.cause);
    }
    if (retries_.announce) {
      retries_.announce(
          fmt::format("{}: {}; trying again in {:g} s", address_, failure.cause, pause_.count()));
    }
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, retries_.stop, pause_, [] { return false; });
    pause_ = std::min<std::chrono::duration<double>>(2 * pause_, std::chrono::minutes(1));
  }

 private:
  const std::string& address_;
  const Retries& retries_;
  std::chrono::duration<double> pause_;
  int failures_ = 0;
};

HttpResult fetch_rest(const std::string& address, const Path& path, const std::stop_token& stop) {
  OutputFile file(path, OutputFile::Mode::append);
  const auto append = [&](std::string_view bytes) { file.write(bytes); };
  HttpResult result = http_get(address, static_cast<int64_t>(file_size(path)), append, stop);
  if (result.kind != HttpResult::Kind::cannot_resume) return result;
  resize_file(path, 0);
  return http_get(address, 0, append, stop);
}

}  // namespace

std::string md5_of_file(const Path& path) {
  constexpr size_t kBytesAtOnce = size_t{16} << 20;
  const MappedFile file(path);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  const auto require = [&](int status) {
    if (status != 1) throw Error("OpenSSL cannot take the MD5 of {}", path.string());
  };
  require(EVP_DigestInit_ex(context.get(), EVP_md5(), nullptr));
  for (std::span<const std::byte> rest = file.bytes(); !rest.empty();) {
    const size_t count = std::min(rest.size(), kBytesAtOnce);
    require(EVP_DigestUpdate(context.get(), rest.data(), count));
    file.release_pages();
    rest = rest.subspan(count);
  }
  std::array<unsigned char, 16> digest{};
  require(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string download_text(const std::string& address, const Retries& retries) {
  constexpr size_t kMostBytes = size_t{64} << 20;
  for (Patience patience(address, retries);;) {
    std::string text;
    const auto append = [&](std::string_view bytes) {
      text += bytes;
      if (text.size() > kMostBytes) throw InputError("{} is larger than 64 MiB", address);
    };
    const HttpResult result = http_get(address, 0, append, retries.stop);
    if (result.kind == HttpResult::Kind::done) return text;
    patience.endure(result);
  }
}

void download_file(const std::string& address, std::string_view md5, const Path& path,
                   const Retries& retries) {
  if (exists(path) && md5_of_file(path) == md5) return;
  uintmax_t furthest = exists(path) ? file_size(path) : 0;
  for (Patience patience(address, retries);;) {
    HttpResult result = fetch_rest(address, path, retries.stop);
    const uintmax_t reached = file_size(path);
    if (result.kind == HttpResult::Kind::done) {
      const std::string found = md5_of_file(path);
      if (found == md5) return;
      remove(path);
      result = {HttpResult::Kind::passing_fault,
                fmt::format("its MD5 is {}, but the manifest says {}", found, md5)};
    } else if (reached > furthest) {
      patience.renew();
    }
    furthest = std::max(furthest, reached);
    patience.endure(result);
  }
}

}  // namespace lockstep
