#include "parallel/traced_group.h"

#include <ATen/record_function.h>
#include <fmt/format.h>

#include <string>
#include <utility>

namespace lockstep {
namespace {

class TracedGroup final : public Group {
 public:
  TracedGroup(std::unique_ptr<Group> inner, std::string_view kind)
      : inner_(std::move(inner)), kind_(kind) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }

  Handle all_reduce(const at::Tensor& tensor, Reduction reduction,
                    std::string_view label) override {
    return trace("all_reduce", label, [&] { return inner_->all_reduce(tensor, reduction, label); });
  }

  Handle all_gather(const at::Tensor& output, const at::Tensor& input,
                    std::string_view label) override {
    return trace("all_gather", label, [&] { return inner_->all_gather(output, input, label); });
  }

  Handle reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                        std::string_view label) override {
    return trace("reduce_scatter", label,
                 [&] { return inner_->reduce_scatter(output, input, label); });
  }

  Handle all_to_all(const at::Tensor& output, const at::Tensor& input,
                    const std::vector<int64_t>& output_rows, const std::vector<int64_t>& input_rows,
                    std::string_view label) override {
    return trace("all_to_all", label,
                 [&] { return inner_->all_to_all(output, input, output_rows, input_rows, label); });
  }

  Handle send(const at::Tensor& tensor, int peer, std::string_view label) override {
    return trace("send", label, [&] { return inner_->send(tensor, peer, label); });
  }

  Handle receive(const at::Tensor& tensor, int peer, std::string_view label) override {
    return trace("receive", label, [&] { return inner_->receive(tensor, peer, label); });
  }

 private:
  Handle trace(std::string_view operation, std::string_view label,
               const std::function<Handle()>& start) const {
    if (!at::hasCallbacks()) return start();
    const std::string name = fmt::format("{} [{}] {}", operation, kind_, label);
    RECORD_USER_SCOPE(name);
    return Handle([handle = std::make_shared<Handle>(start()), waiting = "wait " + name] {
      RECORD_USER_SCOPE(waiting);
      handle->wait();
    });
  }

  std::unique_ptr<Group> inner_;
  std::string kind_;
};

}  // namespace

std::unique_ptr<Group> traced(std::unique_ptr<Group> group, std::string_view kind) {
  if (group->size() == 1) return group;
  return std::make_unique<TracedGroup>(std::move(group), kind);
}

}  // namespace lockstep
