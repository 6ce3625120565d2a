"""Makes calls with the official openai and anthropic clients, for llm_test.go.

Each line of input is a JSON list of calls, which are made at once. Each line of output says what
their callers saw. llm_clients_test.go describes the fields.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai

GATEWAY = f"http://127.0.0.1:{int(sys.argv[1])}"
current = threading.local()


def count_attempt(_request):
    current.seen["Attempts"] += 1


def connect(sdk, client, path):
    http = sdk.DefaultHttpxClient(trust_env=False, event_hooks={"request": [count_attempt]})
    return client(base_url=GATEWAY + path, api_key="unset", timeout=120, http_client=http)


OPENAI = connect(openai, openai.OpenAI, "/v1")
ANTHROPIC = connect(anthropic, anthropic.Anthropic, "")


class Left(Exception):
    """The caller has read as much as it wanted."""


def saw(call, text):
    current.seen["Tokens"] += len((text or "").split())
    if 0 < call["LeaveAfter"] <= current.seen["Tokens"]:
        raise Left


def saw_usage(input_tokens, cached, cache_write, output):
    current.seen["Usage"] = {"Input": input_tokens, "Cached": cached, "CacheWrite": cache_write, "Output": output}


def chat(client, call, common):
    def usage(u):
        if u:
            details = u.prompt_tokens_details
            saw_usage(u.prompt_tokens, details.cached_tokens, details.cache_write_tokens, u.completion_tokens)

    common |= {"messages": [{"role": "user", "content": call["Prompt"]}], "max_completion_tokens": call["Limit"]}
    if not call["Stream"]:
        answer = client.chat.completions.create(**common)
        saw(call, answer.choices[0].message.content)
        return usage(answer.usage)
    if call["AskUsage"]:
        common["stream_options"] = {"include_usage": True}
    with client.chat.completions.create(stream=True, **common) as stream:
        for chunk in stream:
            usage(chunk.usage)
            # As in most programs, a chunk without choices that was not asked for raises IndexError.
            if chunk.choices or not call["AskUsage"]:
                saw(call, chunk.choices[0].delta.content)


def responses(client, call, common):
    common |= {"input": call["Prompt"], "max_output_tokens": call["Limit"]}
    if call["Stream"]:
        with client.responses.stream(**common) as stream:
            for event in stream:
                if event.type == "response.output_text.delta":
                    saw(call, event.delta)
                elif event.type == "response.failed":
                    current.seen["Error"] = event.type
                    return
            answer = stream.get_final_response()
    else:
        answer = client.responses.create(**common)
        saw(call, answer.output_text)
    if u := answer.usage:
        details = u.input_tokens_details
        saw_usage(u.input_tokens, details.cached_tokens, details.cache_write_tokens, u.output_tokens)


def embeddings(client, call, common):
    if u := client.embeddings.create(input=call["Prompt"], encoding_format="float", **common).usage:
        saw_usage(u.prompt_tokens, 0, 0, 0)


def messages(client, call, common):
    common |= {"messages": [{"role": "user", "content": call["Prompt"]}], "max_tokens": call["Limit"]}
    if not call["Stream"]:
        answer = client.messages.create(**common)
        saw(call, answer.content[0].text)
    elif call["Script"].get("NoUsage"):
        # The client's stream helper needs the counts, and its plain stream does not.
        with client.messages.create(stream=True, **common) as stream:
            for event in stream:
                if event.type == "content_block_delta":
                    saw(call, event.delta.text)
        return
    else:
        with client.messages.stream(**common) as stream:
            for text in stream.text_stream:
                saw(call, text)
            answer = stream.get_final_message()
    if u := answer.usage:
        cached, written = u.cache_read_input_tokens, u.cache_creation_input_tokens
        saw_usage(u.input_tokens + cached + written, cached, written, u.output_tokens)


APIS = {"chat": (OPENAI, chat), "responses": (OPENAI, responses), "embeddings": (OPENAI, embeddings), "messages": (ANTHROPIC, messages)}


def make(call):
    seen = current.seen = {"Attempts": 0, "Tokens": 0}
    client, api = APIS[call["API"]]
    client = client.with_options(api_key=f"example-{call['Tenant']}-key", **({"max_retries": 0} if call["NoRetries"] else {}))
    headers = {"Stand-In": json.dumps(call["Script"]), "X-Tenant": "chosen", "Quotaledger-Tenant": "chosen"}
    try:
        api(client, call, {"model": call["Model"], "extra_headers": headers, "extra_body": call["Extra"]})
    except Left:
        pass
    except Exception as error:
        seen["Error"], seen["Message"] = type(error).__name__, str(error)
        # Each client finds this only in its provider's format.
        seen["Type"] = getattr(error, "type", None)
    return seen


for line in sys.stdin:
    calls = json.loads(line)
    with ThreadPoolExecutor(len(calls)) as pool:
        print(json.dumps(list(pool.map(make, calls))), flush=True)
