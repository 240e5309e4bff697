#include "comm/gloo_group.h"

#include <ATen/ATen.h>

#include <optional>
#include <utility>

#include "comm/failure.h"
#include "comm/reducer.h"

namespace lockstep {
namespace {

using Kind = Operation::Kind;

/// Three streams of messages that are each in the same order on every member, but not together.
enum class Channel : uint8_t { moves, reductions, sends, count };
static_assert(static_cast<int>(Channel::count) == Links::kTagsPerGroup);

/// Runs `action`, and turns a broken link into an error that says who is at fault.
template <typename Action>
auto explaining_failure(Links& links, const std::string& activity, const Action& action) {
  try {
    return action();
  } catch (const LinkBroken&) {
    throw PeerFailure("{} cannot finish because {}", activity, links.explain());
  }
}

/// Members are destroyed from the last, so the messages stop before the tensors are freed.
struct Transfer {
  Transfer(std::shared_ptr<Links> shared_links, Operation call, int tag)
      : links(std::move(shared_links)), operation(std::move(call)), messages(*links, tag) {}

  std::shared_ptr<Links> links;
  Operation operation;
  Messages messages;
};

class GlooGroup final : public CheckedGroup {
 public:
  GlooGroup(std::shared_ptr<Links> links, Membership membership, int first_tag)
      : CheckedGroup(std::move(membership)), links_(std::move(links)), first_tag_(first_tag) {}

 private:
  Handle start(Operation operation) override {
    std::string activity = fmt::format("{} of group '{}'", to_string(operation), membership().name);
    if (!operation.input.is_cpu()) {
      throw Error("{} needs tensors on the CPU, but this one is on {}", activity,
                  operation.input.device().str());
    }
    const bool reduces = operation.reduces();
    Handle handle = explaining_failure(*links_, activity, [&] {
      return reduces ? start_reduction(std::move(operation)) : start_transfer(std::move(operation));
    });
    return Handle(
        [links = links_, activity = std::move(activity), handle = std::move(handle)]() mutable {
          explaining_failure(*links, activity, [&] { handle.wait(); });
        });
  }

  Handle start_reduction(Operation call) {
    if (!reducer_) reducer_.emplace(links_, membership(), tag(Channel::reductions));
    auto operation = std::make_shared<Operation>(std::move(call));
    return Handle([operation, done = reducer_->start(operation).share()] {
      done.get();
      *operation = {};  // The reducer may hold the last reference, but must not free the tensors.
    });
  }

  Handle start_transfer(Operation call) {
    const int channel = tag(call.is_collective() ? Channel::moves : Channel::sends);
    const auto transfer = std::make_shared<Transfer>(links_, std::move(call), channel);
    post(transfer->operation, transfer->messages);
    return Handle([transfer] { transfer->messages.wait(); });
  }

  void post(const Operation& operation, Messages& messages) {
    const at::Tensor output = borrow_bytes(operation.output);
    const at::Tensor input = borrow_bytes(operation.input);
    if (operation.kind == Kind::send) {
      messages.send(input, membership().members[operation.peer]);
    } else if (operation.kind == Kind::receive) {
      messages.receive(output, membership().members[operation.peer]);
    } else if (operation.kind == Kind::all_gather) {
      swap_parts(messages, output.tensor_split(size()), std::vector(size(), input));
    } else {
      swap_parts(messages,
                 output.split_with_sizes(in_bytes(operation.output_rows, operation.output)),
                 input.split_with_sizes(in_bytes(operation.input_rows, operation.input)));
    }
  }

  void swap_parts(Messages& messages, const std::vector<at::Tensor>& incoming,
                  const std::vector<at::Tensor>& outgoing) {
    messages.exchange(membership(), incoming, outgoing);
    const at::Tensor& own = incoming[rank()];
    if (own.const_data_ptr() != outgoing[rank()].const_data_ptr()) own.copy_(outgoing[rank()]);
  }

  int tag(Channel channel) const { return first_tag_ + static_cast<int>(channel); }

  std::shared_ptr<Links> links_;
  int first_tag_;
  std::optional<Reducer> reducer_;  ///< Made on first use: many groups never reduce.
};

}  // namespace

std::unique_ptr<Group> make_gloo_group(std::shared_ptr<Links> links, Membership membership) {
  const int first_tag =
      explaining_failure(*links, fmt::format("making group '{}'", membership.name),
                         [&] { return links->agree_on_tags(membership); });
  return std::make_unique<GlooGroup>(std::move(links), std::move(membership), first_tag);
}

}  // namespace lockstep
