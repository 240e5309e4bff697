#include "formats/python_helper.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/checksum.h"
#include "base/error.h"
#include "formats/own_python.h"
#include "python_helper_source.h"

namespace lockstep {
namespace {

constexpr int kChildChannel = 3;
constexpr std::string_view kWayOut = "set LOCKSTEP_PYTHON to a Python that has transformers";

std::vector<std::string> interpreter() {
  if (const auto chosen = nonempty_variable("LOCKSTEP_PYTHON")) return {*chosen};
  const std::string built_in = own_python();
  // A Python named by its path has an environment of its own, which user packages must not shadow.
  if (Path(built_in).is_absolute()) return {built_in, "-s"};
  return {built_in};
}

Path script() {
  const Path path = cache_folder() / "python" / (as_hex(PythonHelper::version()) + ".py");
  const FileLock lock(path.string() + ".lock");
  if (!std::filesystem::exists(path)) write_atomically(path, kPythonHelperSource);
  return path;
}

}  // namespace

PythonHelper::PythonHelper() {
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot start Python: {}", system_cause());
  }
  channel_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  Command command{
      .arguments = interpreter(),
      .descriptors = {{STDOUT_FILENO, STDERR_FILENO}, {kChildChannel, theirs.number()}}};
  command.arguments.push_back(script());
  try {
    process_.emplace(command);
  } catch (const Error& error) {
    throw Error("{}; {}", error.what(), kWayOut);
  }
}

Json PythonHelper::call(const Json& request) {
  const std::string line = request.dump() + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = send(channel_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    rest.remove_prefix(count);
  }
  std::string text;
  std::array<char, 1 << 16> block{};
  while (!text.ends_with('\n')) {
    const ssize_t count = read(channel_.number(), block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail();
    text.append(block.data(), count);
  }
  Json reply = Json::parse(text);
  if (reply.contains("error")) throw InputError("{}", reply["error"].get<std::string>());
  return reply;
}

uint64_t PythonHelper::version() { return checksum(kPythonHelperSource); }

void PythonHelper::fail() {
  channel_ = Descriptor();
  throw Error("{} {} without answering; {}", interpreter().front(),
              to_string(process_.value().wait()), kWayOut);
}

}  // namespace lockstep
