import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from rig import eventually

from quotaledger import Client, QuotaledgerError, TokenCounter

SAMPLES = Path(os.environ["LLM_SAMPLES"])
# The official SDK's errors, as far as they are looked at.
APIError = type("APIError", (Exception,), {"__module__": "openai"})
APITimeoutError = type("APITimeoutError", (APIError,), {"__module__": "openai"})


def as_object(fields: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**fields)


def events(name: str, hook: Callable[[dict[str, Any]], object] = dict) -> list[Any]:
    text = (SAMPLES / name).read_text(encoding="utf-8")
    data = [line[5:] for line in text.split("\n") if line.startswith("data:")] if name.endswith(".sse") else [text]
    return [json.loads(item, object_hook=hook) for item in data if item.strip() != "[DONE]"]


@pytest.mark.parametrize("hook", [dict, as_object])
@pytest.mark.parametrize("sample", events("index.json")[0], ids=lambda sample: sample["file"])
def test_the_counts_are_the_gateways(sample: dict[str, Any], hook: Callable[[dict[str, Any]], object]) -> None:
    tokens = TokenCounter(sample["input_estimate"])
    for event in events(sample["file"], hook):
        assert tokens.read(event) is event
    assert (tokens.usage, tokens.estimated, tokens.failed) == (sample["usage"], sample["estimated"], sample["failed"])


def test_text_that_an_sdk_repeats_counts_once() -> None:
    tokens = TokenCounter()
    tokens.read({"type": "chunk", "chunk": {"choices": [{"delta": {"content": "12345678"}}]}})
    tokens.read({"type": "content.delta", "delta": "12345678"})
    assert tokens.usage["output_tokens"] == 2


@pytest.mark.parametrize("count", [-1, 1.5, "7", True, 10**13])
def test_what_cannot_be_a_count_leaves_an_estimate(count: object) -> None:
    tokens = TokenCounter(50)
    tokens.read({"usage": {"prompt_tokens": 5, "completion_tokens": count}})
    assert (tokens.usage["input_tokens"], tokens.estimated) == (50, True)
    with pytest.raises(TypeError, match="parse JSON"):
        tokens.read("{}")


def test_a_call_is_settled_with_its_tokens(client: Client, tenant: str) -> None:
    tenant += " llm"
    client.set_tenant(tenant=tenant, plan="llm")
    eventually(lambda: client.check(tenant=tenant)["allowed"])

    def settle(*requests: tuple[str, type[BaseException] | None]) -> str:
        with client.reserve(tenant=tenant, usage={"input_tokens": 50, "output_tokens": 900}) as call:
            for name, error in requests:
                with suppress(APIError, KeyboardInterrupt), call.count_tokens() as tokens:
                    for event in events(name) if name else []:
                        tokens.read(event)
                    if error:
                        raise error
        assert call.decision
        return call.decision["decision_id"]

    def expect(calls: int, inputs: int, outputs: int) -> None:
        want = {"calls": str(calls), "input": str(inputs), "output": str(outputs)}
        eventually(lambda: {q["name"]: q["used"] for q in client.usage(tenant=tenant)["limits"]} == want)

    def explanation(decision: str) -> str:
        with suppress(QuotaledgerError):
            return client.get_decision(id=decision, tenant=tenant)["record"]
        return ""

    settle(("", APIError))
    expect(1, 0, 0)
    settle(("", APIError), ("chat-stream.sse", None), ("embeddings.json", APIError))
    expect(2, 1208, 85)
    settle(("", APITimeoutError))
    expect(3, 1258, 85)
    dropped = settle(("chat-stream-dropped.sse", KeyboardInterrupt))
    expect(4, 1308, 89)
    eventually(lambda: re.search(r'"outcome": ?"estimated"', explanation(dropped)))
