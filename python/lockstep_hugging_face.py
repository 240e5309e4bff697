"""Lockstep's one way into Hugging Face's packages: the Hub, tokenizers and chat templates.

The library embeds this file and runs it as a child process. Requests and replies are lines of JSON on
descriptor 3. A reply, or an item of one, is {"error": message} when the input cannot be used.
"""

import codecs
import functools
import json
import os
import re
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Span = tuple[int, int]

CHANNEL = 3
PLACEHOLDER = "LockstepReplyPlaceholder"
GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")


class Refusal(Exception):
    """Input that cannot be used. The message is for the user."""


def summary(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def fetch(name: str, patterns: list[str]) -> Json:
    from huggingface_hub import constants, errors, snapshot_download

    try:
        folder = snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"])
    except errors.GatedRepoError as error:
        raise Refusal("it is gated; accept its terms on the Hub and set HF_TOKEN") from error
    except errors.RepositoryNotFoundError as error:
        raise Refusal("the Hub has no such model, or it is private and needs HF_TOKEN") from error
    except Exception as error:
        if constants.HF_HUB_OFFLINE:
            raise Refusal(f"HF_HUB_OFFLINE is set, and {constants.HF_HUB_CACHE} lacks it") from error
        raise Refusal(summary(error)) from error
    return {"folder": str(Path(folder).absolute())}


def function_of(tool: Any) -> Json:
    """Of a tool or a call, with or without OpenAI's wrapping."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise Refusal("a tool, or a call of one, has no `name`")
    return function


def is_built_in(tool: Any) -> bool:
    """Such as {"type": "code_interpreter"}, which has no name to look for."""
    return not isinstance(tool, dict) or not (tool.get("function") or tool.get("name"))


def require_named(tools: list[Any] | None, what: str, rendered: str) -> None:
    """A template that knows no tools leaves them and their calls out without a word."""
    for tool in tools or []:
        name = function_of(tool)["name"]
        if name not in rendered and json.dumps(name) not in rendered:
            raise Refusal(f"the chat template leaves out {what} `{name}`; use one that knows tools")


def check_tool_calls(reply: Json, rendered: str) -> None:
    require_named(reply.get("tool_calls"), "the call of", rendered)


class ChatTemplate:
    """Renders conversations and finds the replies in the text.

    A conversation is rendered a second time with a placeholder for each reply. What lies between the
    placeholders is the template's own text, and what the real rendering has between those frames is
    the replies. So a template may trim replies, drop their reasoning or move the system prompt.
    A template with `{% generation %}` tags says itself where the replies are.
    """

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise Refusal(
                "the tokenizer has no chat template; name one that has, such as that of the model's "
                "instruction-tuned version, name a template in data.chat_template or "
                "--chat-template, or give the rows as `text`"
            )
        self.tokenizer = tokenizer
        question = [{"role": "user", "content": "Hello"}]
        asked = self.render(question, add_generation_prompt=True)
        self.reply_header = asked[len(os.path.commonprefix([asked, self.render(question)])) :]
        answered = self.render([*question, {"role": "assistant", "content": PLACEHOLDER}])
        self.end_of_turn = self.end_of_turn_pattern(answered.partition(PLACEHOLDER)[2])

    def end_of_turn_pattern(self, after_reply: str) -> re.Pattern[str]:
        """Matches what closes a reply: all up to the end token, else one added token, else a line."""
        closing = re.match(r"\s*\S[^\n]*", after_reply)
        if closing is None:
            return re.compile("")
        added = sorted(filter(str.strip, self.tokenizer.get_added_vocab()), key=len, reverse=True)
        tokens = [r"\s*" + re.escape(token) for token in added]
        line = closing.group().rstrip()
        if self.tokenizer.eos_token and line.endswith(self.tokenizer.eos_token):
            return re.compile("|".join([re.escape(line), *tokens]))
        return re.compile("|".join([*tokens, re.escape(line)]))

    def render(self, messages: list[Json], **options: Any) -> str:
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except Exception as error:
            raise Refusal(f"the chat template rejects the conversation: {summary(error)}") from error

    @functools.cached_property
    def takes_arguments_as_text(self) -> bool:
        arguments = json.dumps({PLACEHOLDER: 1})
        call = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": arguments}}
        reply = {"role": "assistant", "content": "", "tool_calls": [call]}
        try:
            return arguments in self.render([{"role": "user", "content": "Hello"}, reply])
        except Refusal:
            return False

    def render_row(self, messages: list[Json], tools: Any, **options: Any) -> str:
        """First unpacks, in place, arguments that are JSON text, if the template would quote them again."""
        for call in (call for message in messages for call in message.get("tool_calls") or []):
            function = function_of(call)
            if not isinstance(function.get("arguments"), str) or self.takes_arguments_as_text:
                continue
            try:
                function["arguments"] = json.loads(function["arguments"] or "{}")
            except (ValueError, RecursionError) as error:
                raise Refusal(f"the arguments of `{function['name']}` are not JSON: {error}") from error
        text = self.render(messages, tools=tools, **options)
        functions = [tool for tool in tools or [] if not is_built_in(tool)]
        require_named(functions, "the tool", text)
        return text

    def frames(self, messages: list[Json], tools: Any) -> list[str]:
        """The text before, between and after the replies."""
        blank = {"role": "assistant", "content": PLACEHOLDER}
        probe = [blank if message["role"] == "assistant" else message for message in messages]
        *openers, last = self.render(probe, tools=tools).split(PLACEHOLDER)
        return [*map(self.up_to_reply, openers), last]

    def up_to_reply(self, frame: str) -> str:
        """Ends a frame where the model starts to write, which may be before an empty think block."""
        header = frame.rfind(self.reply_header) if self.reply_header else -1
        return frame[: header + len(self.reply_header)] if header >= 0 else frame.rstrip(" ")

    def tagged_spans(self, template: str, text: str, messages: list[Json], tools: Any) -> list[Span]:
        from transformers.utils import chat_template_utils

        render: Any = chat_template_utils.render_jinja_template
        _, (spans,) = render(
            [messages],
            tools=tools,
            chat_template=template,
            return_assistant_tokens_mask=True,
            **self.tokenizer.special_tokens_map,
        )
        replies = [message for message in messages if message["role"] == "assistant"]
        for reply in replies:
            check_tool_calls(reply, text)
        is_trained = [reply.get("weight") != 0 for reply in replies]
        if all(is_trained):
            return list(spans)
        if len(spans) != len(replies):
            raise Refusal(
                f"the chat template tags {len(spans)} spans for {len(replies)} replies, so those that "
                "are no target cannot be told apart; tag each reply once"
            )
        return [span for span, is_kept in zip(spans, is_trained, strict=True) if is_kept]

    def reply_spans(self, text: str, messages: list[Json], tools: Any) -> list[Span]:
        """The characters to train on: each reply through its end-of-turn token."""
        template = self.tokenizer.get_chat_template(tools=tools)
        if GENERATION_TAG.search(template):
            return self.tagged_spans(template, text, messages, tools)
        lost = Refusal(
            "the replies cannot be located in what the chat template makes of the conversation; use "
            "another template, give `input_ids` and `labels`, or put the loss on all tokens"
        )
        replies = [message for message in messages if message["role"] == "assistant"]
        first, *frames = self.frames(messages, tools)
        if len(frames) != len(replies) or not text.startswith(first):
            raise lost
        spans = []
        start = len(first)
        for number, (reply, frame) in enumerate(zip(replies, frames, strict=True), start=1):
            if number == len(replies):
                end = len(text) - len(frame)
            elif text.startswith(reply["content"] + frame, start):
                end = start + len(reply["content"])
            else:
                end = text.find(frame, start)
            if end < start or not text.startswith(frame, end):
                raise lost
            check_tool_calls(reply, text[start:end])
            closing = self.end_of_turn.match(frame)
            if reply.get("weight") != 0:
                spans.append((start, end + (closing.end() if closing else 0)))
            start = end + len(frame)
        return spans


def tokens_within(offsets: list[Span], spans: list[Span]) -> list[Span]:
    """For each span of characters, the range of the tokens that overlap it."""
    ranges = []
    token = 0
    for start, end in spans:
        while token < len(offsets) and offsets[token][1] <= start:
            token += 1
        first = token
        while token < len(offsets) and offsets[token][0] < end:
            token += 1
        ranges.append((first, token))
    return ranges


class Encoder:
    """Turns texts and conversations into ids."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.template: ChatTemplate | None = None
        bare, wrapped = self.ids("a"), tokenizer("a")["input_ids"]
        self.opening: list[int] = wrapped[: wrapped.index(bare[0])] if bare else []
        self.closing: list[int] = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def encode(self, items: list[Json], replies_only: bool) -> list[Json]:
        """One result an item, or else a list whose last entry is the error of the item at its place."""
        texts: list[str] = []
        spans: list[list[Span] | None] = []
        for item in items:
            try:
                text, replies = self.text_and_replies(item, replies_only)
            except Refusal as refusal:
                return [{}] * len(texts) + [{"error": str(refusal)}]
            texts.append(text)
            spans.append(replies)
        has_spans = any(replies is not None for replies in spans)
        batch = self.tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, return_offsets_mapping=has_spans
        )
        results = []
        for index, (item, ids, replies) in enumerate(zip(items, batch["input_ids"], spans, strict=True)):
            result: Json = {"ids": self.document_part(item, ids) if "text" in item else ids}
            if replies is not None:
                result["targets"] = tokens_within(batch["offset_mapping"][index], replies)
            results.append(result)
        return results

    def text_and_replies(self, item: Json, replies_only: bool) -> tuple[str, list[Span] | None]:
        if "text" in item:
            return item["context"] + item["text"], None
        self.template = self.template or ChatTemplate(self.tokenizer)
        text = self.template.render_row(item["messages"], item["tools"])
        if not replies_only:
            return text, None
        if not self.tokenizer.is_fast:
            raise Refusal("the replies cannot be located because the tokenizer has no tokenizer.json")
        return text, self.template.reply_spans(text, item["messages"], item["tools"])

    def prompt(self, item: Json, raw: bool) -> list[int]:
        """The ids after which a model writes its reply, or goes on with the text."""
        if "text" in item and (raw or not self.tokenizer.chat_template):
            return self.document_part({**item, "is_last": False}, self.ids(item["text"]))
        self.template = self.template or ChatTemplate(self.tokenizer)
        messages = item.get("messages") or [{"role": "user", "content": item["text"]}]
        return self.ids(self.template.render_row(messages, item.get("tools"), add_generation_prompt=True))

    def document_part(self, item: Json, ids: list[int]) -> list[int]:
        """Removes the ids of the context, and marks the start and the end of the document."""
        if item["context"]:
            context = self.ids(item["context"])
            ids = ids[len(context) :] if ids[: len(context)] == context else self.ids(item["text"])
        elif ids[: len(self.opening)] != self.opening:
            ids = self.opening + ids
        if item["is_last"] and ids[-1:] != self.closing:
            ids = ids + self.closing
        return ids


def marked_encoding(file: Path) -> str | None:
    """The encoding of a text file that starts with a byte order mark."""
    if file.suffix not in (".json", ".jinja", ".txt") or not file.is_file():
        return None
    with file.open("rb") as stream:
        start = stream.read(3)
    if start == codecs.BOM_UTF8:
        return "utf-8-sig"
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else None


def in_plain_utf8(folder: Path, scratch: Path) -> Path:
    """The folder, or a likeness of it in `scratch` whose files transformers reads rightly."""
    encodings = {file: marked_encoding(file) for file in folder.absolute().iterdir()}
    if not any(encodings.values()):
        return folder
    for file, encoding in encodings.items():
        if encoding:
            (scratch / file.name).write_text(file.read_text(encoding), "utf-8")
        else:
            (scratch / file.name).symlink_to(file)
    return scratch


def load_tokenizer(folder: str | None) -> Any:
    """Without a folder it is `bytes`."""
    import tokenizers
    import transformers

    if folder is None:
        vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
        model = tokenizers.models.BPE(vocabulary, [], byte_fallback=True)
        wrap: Any = transformers.PreTrainedTokenizerFast
        return wrap(tokenizer_object=tokenizers.Tokenizer(model))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return transformers.AutoTokenizer.from_pretrained(
                in_plain_utf8(Path(folder), Path(scratch)), local_files_only=True, trust_remote_code=False
            )
    except Exception as error:
        raise Refusal(f"cannot load the tokenizer in {folder}: {summary(error)}") from error


@functools.cache
def load_encoder(folder: str | None, chat_template: str | None) -> Encoder:
    tokenizer = load_tokenizer(folder)
    if chat_template is not None:
        tokenizer.chat_template = chat_template
    return Encoder(tokenizer)


def answer(request: Json) -> Json:
    try:
        if request["action"] == "fetch":
            return fetch(request["name"], request["patterns"])
        encoder = load_encoder(request["tokenizer"], request["chat_template"])
        if request["action"] == "prompt":
            return {"ids": encoder.prompt(request["item"], request["raw"])}
        if request["action"] == "decode":
            return {"text": encoder.tokenizer.decode(request["ids"])}
        return {"items": encoder.encode(request["items"], request["replies_only"])}
    except Refusal as refusal:
        return {"error": str(refusal)}
    except ImportError as error:
        way_out = "set LOCKSTEP_PYTHON to a Python that has transformers and jinja2"
        return {"error": f"{sys.executable}: {summary(error)}; {way_out}"}


def main() -> None:
    # transformers would spend seconds importing PyTorch, which tokenising does not use.
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with socket.socket(fileno=CHANNEL) as channel, channel.makefile("rb") as requests:
        for line in requests:
            reply = answer(json.loads(line))
            channel.sendall(json.dumps(reply, separators=(",", ":")).encode() + b"\n")


if __name__ == "__main__":
    main()
