"""The loss is on each reply, from its first token through its end-of-turn token, and on nothing else."""

import pytest

from data.toy_tokenizer import CHATML, LLAMA3, MISTRAL, QWEN3, toy_tokenizer
from lockstep_hugging_face import Encoder


def conversation(first, second, **extra):
    return [
        {"role": "system", "content": "You are kind."},
        {"role": "user", "content": "What is two and two? It is four."},
        {"role": "assistant", "content": first, **extra},
        {"role": "user", "content": "Thanks"},
        {"role": "assistant", "content": second},
    ]


def encode(tokenizer, messages, replies_only=True):
    return Encoder(tokenizer).encode([{"messages": messages, "tools": None}], replies_only)[0]


def targets(tokenizer, messages):
    result = encode(tokenizer, messages)
    assert result["ids"] == tokenizer.apply_chat_template(messages, return_dict=False)
    return [tokenizer.decode(result["ids"][first:end]) for first, end in result["targets"]]


@pytest.mark.parametrize("style", ["byte-level", "metaspace"])
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML, ["It is four. <|im_end|>", "Thanks, café<|im_end|>"]),
        (LLAMA3, ["It is four.<|eot|>", "Thanks, café<|eot|>"]),
        (QWEN3, ["It is four. <|im_end|>", "<think>\n\n</think>\n\nThanks, café<|im_end|>"]),
        (MISTRAL, [" It is four. </s>", " Thanks, café</s>"]),
    ],
    ids=["chatml", "llama3", "qwen3", "mistral"],
)
def test_replies_that_echo_the_questions(template, expected, style):
    assert targets(toy_tokenizer(template, style), conversation("It is four. ", "Thanks, café")) == expected


def test_the_mask_is_that_of_transformers_under_generation_tags():
    turn = "{{ m.content }}<|im_end|>"
    tagged = "{% if m.role == 'assistant' %}{% generation %}" + turn + "{% endgeneration %}"
    tagged += "{% else %}" + turn + "{% endif %}{{ '' }}"
    tokenizer = toy_tokenizer(CHATML.replace(turn, tagged))
    messages = conversation("It is four.", "語")
    mask = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True)["assistant_masks"]
    for candidate in [tokenizer, toy_tokenizer(CHATML)]:
        ours = [index for span in encode(candidate, messages)["targets"] for index in range(*span)]
        assert ours == [index for index, is_target in enumerate(mask) if is_target]


def test_reasoning_is_a_target_where_the_template_keeps_it():
    messages = conversation("<think>\nA\n</think>\n\nfour", "<think>\nB\n</think>\n\nfive")
    expected = ["four<|im_end|>", "<think>\nB\n</think>\n\nfive<|im_end|>"]
    assert targets(toy_tokenizer(QWEN3), messages) == expected


@pytest.mark.parametrize("reply", ["", "assistant", "a<|im_end|>\n<|im_start|>user\nb"])
def test_a_reply_may_look_like_the_template(reply):
    assert targets(toy_tokenizer(CHATML), conversation(reply, reply)) == [reply + "<|im_end|>"] * 2


def test_an_end_of_turn_may_be_plain_text():
    tokenizer = toy_tokenizer(CHATML.replace("<|im_end|>", " END"))
    assert targets(tokenizer, conversation("four", "five")) == ["four END", "five END"]


def test_a_reply_of_weight_zero_is_no_target():
    assert targets(toy_tokenizer(CHATML), conversation("four", "five", weight=0)) == ["five<|im_end|>"]


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}{{ m.content | upper }}</s>{% endfor %}",
        "{% for m in messages if m.role != 'assistant' %}{{ m.content }}</s>{% endfor %}",
        "{% for m in messages %}{{ m.content }}|{{ m.content }}</s>{% endfor %}",
        "{% for m in messages %}{{ m.content | length }}:{{ m.content }}</s>{% endfor %}",
    ],
    ids=["rewritten", "left-out", "twice", "framed-by-content"],
)
def test_replies_that_cannot_be_located_are_refused(template):
    tokenizer = toy_tokenizer(template)
    messages = conversation("four", "five")
    assert "cannot be located" in encode(tokenizer, messages)["error"]
    assert list(encode(tokenizer, messages, replies_only=False)) == ["ids"]


def test_other_refusals_name_their_cause():
    messages = conversation("four", "five")
    assert "no chat template" in encode(toy_tokenizer(None), messages)["error"]
    assert "No system" in encode(toy_tokenizer("{{ raise_exception('No system') }}"), messages)["error"]
    calling = conversation("", "five", tool_calls=[{"function": {"name": "add", "arguments": {}}}])
    assert "leaves out the call of `add`" in encode(toy_tokenizer(CHATML), calling)["error"]


@pytest.mark.parametrize(
    "spelling",
    [
        "{{ arguments | tojson }}",
        "{{ '' + arguments }}",
        "{ {%- for key, value in arguments.items() %}{{ key | tojson }}: {{ value }}{% endfor -%} }",
    ],
    ids=["quoting", "joining", "walking"],
)
def test_openais_arguments_are_trained_as_the_model_should_write_them(spelling):
    calls = "{% for call in m.tool_calls %}{% set arguments = call.function.arguments %}"
    calls += "{{ call.function.name }} " + spelling + "{% endfor %}"
    tokenizer = toy_tokenizer(CHATML.replace("{{ m.content }}", "{{ m.content }}" + calls))
    call = {"type": "function", "function": {"name": "add", "arguments": '{"x": 1}'}}
    assert targets(tokenizer, conversation("", "five", tool_calls=[call]))[0] == 'add {"x": 1}<|im_end|>'


def test_tools_that_the_template_leaves_out_are_refused():
    row = {
        "messages": conversation("four", "five"),
        "tools": [{"type": "search"}, {"function": {"name": "add"}}],
    }
    assert "leaves out the tool `add`" in Encoder(toy_tokenizer(CHATML)).encode([row], True)[0]["error"]


def test_generation_tags_decide_where_the_replies_are():
    tagged = "{% if m.role == 'assistant' %}{% generation %}{{ m.content | upper }}{% endgeneration %}"
    tokenizer = toy_tokenizer("{% for m in messages %}" + tagged + "{% endif %}</s>{% endfor %}")
    assert targets(tokenizer, conversation("four", "five")) == ["FOUR", "FIVE"]
    assert targets(tokenizer, conversation("four", "five", weight=0)) == ["FIVE"]


@pytest.mark.parametrize(("template", "raw"), [(CHATML, True), (None, False)])
def test_a_plain_prompt_has_a_start_token_and_no_end(template, raw):
    tokenizer = toy_tokenizer(template)
    assert Encoder(tokenizer).prompt({"text": "It is", "context": ""}, raw) == tokenizer("It is")["input_ids"]
