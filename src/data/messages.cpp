#include "data/messages.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 15> kRoles{{
    {"system", "system"},
    {"developer", "developer"},
    {"user", "user"},
    {"human", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"function_call", "assistant"},
    {"tool", "tool"},
    {"function", "tool"},
    {"function_response", "tool"},
    {"observation", "tool"},
    {"ipython", "tool"},
}};

std::string_view role_of(const Json& written) {
  const std::string name = written.is_string() ? lower_case(written.get<std::string>()) : "";
  for (const auto& [spelling, role] : kRoles) {
    if (spelling == name) return role;
  }
  throw InputError("a message has the role {:.40}; use system, user, assistant or tool",
                   written.dump());
}

/// A string, a whole number, or OpenAI's list of parts.
std::string text_of(const Json& content) {
  if (content.is_string()) return content.get<std::string>();
  if (content.is_number_integer()) return content.dump();
  if (!content.is_array()) {
    throw InputError("a message must be a string, not the {} {:.40}", content.type_name(),
                     content.dump());
  }
  std::string text;
  for (const Json& part : content) {
    if (!part.contains("text") || !part["text"].is_string()) {
      throw InputError("a message has a part that is not text: {:.60}", part.dump());
    }
    text += part["text"].get<std::string>();
  }
  return text;
}

/// Tables often hold a nested list as its JSON text.
Json list_of(const Json& value, std::string_view what) {
  if (value.is_string()) check_json_limits(value.get_ref<const std::string&>(), kMostOrderedKeys);
  Json list = value.is_string()
                  ? Json::parse(value.get<std::string>(), nullptr, /*allow_exceptions=*/false)
                  : value;
  if (!list.is_array()) throw InputError("expected a list of {}, not {:.60}", what, value.dump());
  return list;
}

/// Tables fill the rows without a call with empty text, or with nulls.
bool names_a_function(const Json& call) {
  const Json name = call.is_object() ? call.value("name", Json()) : call;
  return name.is_string() && !name.get_ref<const std::string&>().empty();
}

/// 0 or 1.
int weight_of(const Json& written) {
  if (written == 0 || written == false) return 0;
  if (written == 1 || written == true) return 1;
  throw InputError("a reply has the weight {:.40}; use 0 for no target, or 1", written.dump());
}

Json message_of(const Json& written) {
  const auto has = [&](const char* key) {
    return written.contains(key) && !written[key].is_null();
  };
  if (has("function_call") && names_a_function(written["function_call"])) {
    throw InputError(
        "a message has `function_call`, which chat templates do not read; write it as "
        "`tool_calls`, and the row's `functions` as `tools`");
  }
  const bool is_share_gpt = written.contains("from");
  const char* role_key = is_share_gpt ? "from" : "role";
  const char* content_key = is_share_gpt ? "value" : "content";
  const bool has_content = has(content_key);
  const Json calls = has("tool_calls") ? tools_of(written["tool_calls"]) : Json();
  if (!written.contains(role_key) || (!has_content && calls.is_null())) {
    throw InputError("a message needs `role` and `content`, or `from` and `value`: {:.60}",
                     written.dump());
  }
  Json message = {{"role", role_of(written[role_key])},
                  {"content", has_content ? text_of(written[content_key]) : ""}};
  for (const auto& entry : written.items()) {
    const bool is_extra =
        entry.key() != role_key && entry.key() != content_key && entry.key() != "tool_calls";
    if (is_extra && !entry.value().is_null()) message.emplace(entry.key(), Json(entry.value()));
  }
  if (!calls.is_null()) message["tool_calls"] = calls;
  if (has("weight") && message["role"] == "assistant")
    message["weight"] = weight_of(written["weight"]);
  return message;
}

Json turns_of(const Json& value, std::string_view role) {
  if (value.is_array()) return messages_of(value);
  return Json::array({{{"role", role}, {"content", text_of(value)}}});
}

}  // namespace

Json messages_of(const Json& list) {
  Json messages = list_of(list, "messages");
  for (Json& message : messages) message = message_of(message);
  return messages;
}

Json exchange_of(const Json& prompt, const Json& completion) {
  Json messages = turns_of(prompt, "user");
  for (Json& message : messages) {
    if (message["role"] == "assistant") message["weight"] = 0;
  }
  for (Json& message : turns_of(completion, "assistant")) messages.push_back(std::move(message));
  return messages;
}

void add_system_prompt(Json& messages, const Json& prompt) {
  const std::string text = text_of(prompt);
  if (text.empty() || messages.empty()) return;
  if (messages.front()["role"] != "system") {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", text}});
  } else if (text_of(messages.front()["content"]).empty()) {
    messages.front()["content"] = text;
  }
}

Json tools_of(const Json& tools) {
  if (tools.is_string() && tools.get_ref<const std::string&>().empty()) return nullptr;
  Json list = list_of(tools, "tools");
  return list.empty() ? Json() : list;
}

bool is_trained_reply(const Json& message) {
  return message["role"] == "assistant" && !(message.contains("weight") && message["weight"] == 0);
}

}  // namespace lockstep::data
