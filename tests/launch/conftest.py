import pytest

from support.runs import write_jsonl


@pytest.fixture
def chats(tmp_path):
    """Sixteen conversations in Model-Optimizer's form, of under 64 bytes each."""
    rows = [
        {
            "conversation_id": str(start),
            "conversations": [
                {"role": "user", "content": f"Count from {start}."},
                {"role": "assistant", "content": " ".join(map(str, range(start, start + 8)))},
            ],
        }
        for start in range(16)
    ]
    return write_jsonl(tmp_path / "chats.jsonl", rows)
