"""Small tokenizers, and chat templates in the manner of the common families."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

ADDED = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|head|>", "<|/head|>", "<|eot|>"]
LESSON = ["You are kind.\n\nWhat is two and two? It is four.\nuser assistant system [INST] Thanks"] * 4

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Trims each message, and ends a turn with a token that is not the tokenizer's end token.
LLAMA3 = (
    "<s>{% for m in messages %}<|head|>{{ m.role }}<|/head|>\n\n{{ m.content | trim }}<|eot|>{% endfor %}"
    "{% if add_generation_prompt %}<|head|>assistant<|/head|>\n\n{% endif %}"
)
# Drops the reasoning of earlier replies, and gives the last one a think block even if it has none.
QWEN3 = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% set reply = m.content.split('</think>')[-1].lstrip('\\n') %}"
    "{% if m.role != 'assistant' %}{{ m.content }}{% elif not loop.last %}{{ reply }}{% else %}"
    "{% set thought = m.content.split('</think>')[0].split('<think>')[-1] if '</think>' in m.content %}"
    "<think>\n{{ thought | trim }}\n</think>\n\n{{ reply }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Has no header for a reply, and moves the system prompt into the last question.
MISTRAL = (
    "<s>{% for m in messages %}{% if m.role == 'user' %}[INST] "
    "{% if loop.revindex <= 2 and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
    "{{ m.content }}[/INST]{% elif m.role == 'assistant' %} {{ m.content }}</s>{% endif %}{% endfor %}"
)


def toy_tokenizer(template, style="byte-level"):
    """`byte-level` is like GPT-2's. `metaspace` is like SentencePiece, which marks the start of a text."""
    backend = Tokenizer(models.BPE())
    if style == "byte-level":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="never")
        alphabet = [chr(code) for code in range(10, 256)]
    trainer = trainers.BpeTrainer(special_tokens=ADDED, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(LESSON, trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
