#pragma once

#include "recipe/node.h"

// The spellings of a conversation, brought into OpenAI's. Each function throws InputError.

namespace lockstep::data {

/// From a list in OpenAI's spelling (role, content) or ShareGPT's (from, value).
Json messages_of(const Json& list);

/// From two strings or lists of messages. Replies within the prompt get the weight 0.
Json exchange_of(const Json& prompt, const Json& completion);

/// Puts the prompt in front, unless it is empty or the messages have their own.
void add_system_prompt(Json& messages, const Json& prompt);

/// A list of tools or of calls, from the list or its JSON text. Null when there are none.
Json tools_of(const Json& tools);

/// Whether the message is a reply that is to be trained on.
bool is_trained_reply(const Json& message);

}  // namespace lockstep::data
