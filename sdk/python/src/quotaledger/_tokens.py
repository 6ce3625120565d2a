"""Reading token counts from OpenAI's and Anthropic's answers, by the rules of the gateway's reader."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_METERS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
# Where each provider's usage has those meters. In a path, "a|b" is either name.
_OPENAI = (
    "prompt_tokens|input_tokens",
    "prompt_tokens_details|input_tokens_details.cached_tokens",
    "prompt_tokens_details|input_tokens_details.cache_write_tokens",
    "completion_tokens|output_tokens",
)
_ANTHROPIC = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_TEXT = (
    "choices.delta|message.content|refusal|reasoning|reasoning_content",
    "choices.delta|message.audio.transcript",
    "choices.delta|message.function_call.arguments",
    "choices.delta|message.tool_calls.function|custom.arguments|input",
    "output.arguments|input",
    "output.content|summary.text|refusal",
    "delta.text|thinking|partial_json",
    "content.text|thinking|input",
)
_START_EVENTS = ("message_start", "response.created", "response.queued", "response.in_progress")
_BYTES_PER_TOKEN = 4
_MOST_TOKENS = 10**12


class TokenCounter:
    """Counts the tokens of one request to an LLM provider. It keeps no text.

    `input_estimate` stands in for the input until the provider states it.
    """

    def __init__(self, input_estimate: int = 0) -> None:
        self._input_estimate = input_estimate
        self._counts: dict[str, int] = {}
        # Anthropic's totals leave out some of its iterations.
        self._iterations: dict[str, int] = {}
        self._text_bytes = 0
        self._anthropic = self._final = self._has_output = self._has_error = False

    def read(self, answer: T) -> T:
        """Read a whole answer or a stream's next event, as the provider's SDK or `json.loads` gives it. Return it."""
        if isinstance(answer, str | bytes):
            raise TypeError("read takes an answer or an event, not text; parse JSON with json.loads first")
        # OpenAI's `chat.completions.stream` wraps each chunk, and repeats its text in events of other types.
        event = _field(answer, "chunk") if _field(answer, "type") == "chunk" else answer
        kind = str(_field(event, "type") or "")
        body = _field(event, "message" if kind == "message_start" else "response") or event
        self._anthropic |= kind.startswith("message")
        self._has_error |= kind in ("error", "response.failed") or _size(_field(body, "error")) > 0

        size = sum(_size(text) for path in _TEXT for text in _find(event, path))
        if kind.startswith("response."):
            size += _size(_field(event, "delta"))
        if size:
            self._has_output, self._final = True, False
        if kind != "response.audio.delta":
            self._text_bytes += size

        if (usage := _field(body, "usage")) is not None and self._read_usage(usage):
            if _field(event, "data") is not None:  # Embeddings have no output to state.
                self._counts["output_tokens"] = 0
            # Some servers of chat completions put a running total on every chunk.
            running = any(_find(event, "choices")) and not any(_find(event, "choices.finish_reason|message"))
            self._final = kind not in _START_EVENTS and (not running or (not size and self._has_output))
        return answer

    def fail(self) -> None:
        """Note that the provider failed. That costs nothing, unless output or a final count came first."""
        self._has_error |= not self._counted

    @property
    def failed(self) -> bool:
        """Whether the provider failed before any output."""
        return self._has_error and not self._has_output

    @property
    def estimated(self) -> bool:
        """Whether `usage` is an estimate, for want of the provider's final count."""
        return not self.failed and not self._counted

    @property
    def usage(self) -> dict[str, int]:
        """The four meters so far. `input_tokens` includes `cached_tokens` and `cache_write_tokens`."""
        if self.failed:
            return dict.fromkeys(_METERS, 0)
        usage = self._stated()
        if self.estimated:
            usage["input_tokens"] = usage["input_tokens"] or self._input_estimate
            usage["output_tokens"] = max(usage["output_tokens"], -(-self._text_bytes // _BYTES_PER_TOKEN))
        return usage

    @property
    def _counted(self) -> bool:
        # Every request has input, so a count of none is from a server that does not count.
        return self._final and "output_tokens" in self._counts and self._stated()["input_tokens"] > 0

    def _stated(self) -> dict[str, int]:
        inputs, cached, written, output = (self._counts.get(m, 0) + self._iterations.get(m, 0) for m in _METERS)
        if self._anthropic:
            inputs += cached + written
        cached = min(cached, inputs)
        return dict(zip(_METERS, (inputs, cached, min(written, inputs - cached), output), strict=True))

    def _read_usage(self, usage: object) -> bool:
        """Take the counts that a usage states, which are running totals, unless one cannot be a count."""
        paths = _ANTHROPIC if self._anthropic else _OPENAI
        counts, *iterations = (
            {meter: count for meter, path in zip(_METERS, paths, strict=True) for count in _find(part, path)}
            for part in (usage, *filter(_is_left_out, _find(usage, "iterations")))
        )
        if not all(type(n) is int and 0 <= n <= _MOST_TOKENS for part in (counts, *iterations) for n in part.values()):
            return False
        self._counts |= counts
        if iterations:
            self._iterations = {meter: sum(part.get(meter, 0) for part in iterations) for meter in _METERS}
        return True


def is_provider_error(error: Exception) -> bool:
    """Whether an official SDK says that its provider failed. After a timeout, the provider may still do the work."""
    names = {cls.__name__ for cls in type(error).__mro__ if cls.__module__.partition(".")[0] in ("openai", "anthropic")}
    return "APIError" in names and not names & {"APITimeoutError", "APIResponseValidationError"}


def _is_left_out(iteration: object) -> bool:
    return _field(iteration, "type") in ("compaction", "advisor_message")


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _find(value: object, path: str) -> Iterator[Any]:
    """Yield the values at a dotted path. A list's items stand in the place of the list."""
    if isinstance(value, list):
        for item in value:
            yield from _find(item, path)
    elif value is not None and path:
        names, _, rest = path.partition(".")
        for name in names.split("|"):
            yield from _find(_field(value, name), rest)
    elif value is not None:
        yield value


def _size(value: object) -> int:
    """The UTF-8 bytes of all the strings in a value."""
    match value:
        case str():
            return len(value.encode(errors="surrogatepass"))
        case list():
            return sum(map(_size, value))
        case Mapping():
            return sum(map(_size, value.values()))
    return sum(map(_size, getattr(value, "__dict__", {}).values()))
