#include "formats/http.h"

#include <cctype>

#include "base/error.h"

namespace lockstep {

bool is_web_address(std::string_view text) {
  return text.starts_with("http://") || text.starts_with("https://");
}

std::string join_address(std::string_view base, std::string_view path) {
  std::string address(base.substr(0, base.find_last_not_of('/') + 1));
  address += '/';
  for (const unsigned char letter : path) {
    const bool is_plain = (letter < 128 && std::isalnum(letter) != 0) ||
                          std::string_view("/-._~").find(letter) != std::string_view::npos;
    address += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", letter);
  }
  return address;
}

}  // namespace lockstep

#ifdef LOCKSTEP_CURL

#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

namespace lockstep {
namespace {

struct Transfer {
  const std::function<void(std::string_view)>& receive;
  const std::stop_token& stop;
  std::exception_ptr failure;
};

size_t pass_on(char* bytes, size_t /*size*/, size_t count, void* context) {
  auto* transfer = static_cast<Transfer*>(context);
  try {
    transfer->receive({bytes, count});
    return count;
  } catch (...) {
    transfer->failure = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

int is_stopped(void* context, curl_off_t /*expected*/, curl_off_t /*received*/,
               curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return static_cast<Transfer*>(context)->stop.stop_requested() ? 1 : 0;
}

HttpResult::Kind kind_of(CURLcode code, long status) {
  using Kind = HttpResult::Kind;
  constexpr long kTimedOut = 408;
  constexpr long kRangeIsPastTheEnd = 416;
  constexpr long kTooManyRequests = 429;
  constexpr long kServerFault = 500;
  if (code == CURLE_RANGE_ERROR || status == kRangeIsPastTheEnd) return Kind::cannot_resume;
  switch (code) {
    case CURLE_OK: return Kind::done;
    case CURLE_HTTP_RETURNED_ERROR:
      return status == kTimedOut || status == kTooManyRequests || status >= kServerFault
                 ? Kind::passing_fault
                 : Kind::lasting_fault;
    case CURLE_ABORTED_BY_CALLBACK:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: return Kind::lasting_fault;
    default: return Kind::passing_fault;
  }
}

template <typename Value>
void set_option(CURL* handle, CURLoption option, Value value) {
  const CURLcode code = curl_easy_setopt(handle, option, value);
  if (code != CURLE_OK) throw Error("libcurl refuses an option: {}", curl_easy_strerror(code));
}

}  // namespace

HttpResult http_get(const std::string& address, int64_t offset,
                    const std::function<void(std::string_view)>& receive,
                    const std::stop_token& stop) {
  constexpr long kSilentSeconds = 60;
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  Transfer transfer{receive, stop};
  std::array<char, CURL_ERROR_SIZE> cause{};
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  if (kStarted != CURLE_OK || !handle) throw Error("cannot start libcurl");
  CURL* curl = handle.get();
  set_option(curl, CURLOPT_URL, address.c_str());
  set_option(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  set_option(curl, CURLOPT_USERAGENT, "lockstep");
  set_option(curl, CURLOPT_FOLLOWLOCATION, 1L);
  set_option(curl, CURLOPT_FAILONERROR, 1L);
  set_option(curl, CURLOPT_NOSIGNAL, 1L);
  set_option(curl, CURLOPT_RESUME_FROM_LARGE, curl_off_t{offset});
  set_option(curl, CURLOPT_CONNECTTIMEOUT, kSilentSeconds);
  set_option(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  set_option(curl, CURLOPT_LOW_SPEED_TIME, kSilentSeconds);
  set_option(curl, CURLOPT_ERRORBUFFER, cause.data());
  set_option(curl, CURLOPT_WRITEFUNCTION, pass_on);
  set_option(curl, CURLOPT_WRITEDATA, &transfer);
  set_option(curl, CURLOPT_XFERINFOFUNCTION, is_stopped);
  set_option(curl, CURLOPT_XFERINFODATA, &transfer);
  set_option(curl, CURLOPT_NOPROGRESS, 0L);

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return {kind_of(code, status), cause.front() != 0 ? cause.data() : curl_easy_strerror(code)};
}

}  // namespace lockstep

#else

namespace lockstep {

HttpResult http_get(const std::string& address, int64_t /*offset*/,
                    const std::function<void(std::string_view)>& /*receive*/,
                    const std::stop_token& /*stop*/) {
  throw InputError(
      "cannot fetch {}: this build cannot download; build with -DLOCKSTEP_CURL=ON, or fetch the "
      "files yourself and name their folder",
      address);
}

}  // namespace lockstep

#endif
