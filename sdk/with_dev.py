"""Runs shell commands side by side against one `quotaledger dev`, set up as docs/backend-guide.md says.

    with_dev.py BINARY COMMAND...

Each command finds the server and its tokens in the variables that `start` returns.
"""

import base64
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

GUIDE = Path(__file__).resolve().parents[1] / "docs" / "backend-guide.md"
LLM_SAMPLES = GUIDE.parents[1] / "enforcer" / "internal" / "llm" / "testdata"

# Added to the guide's plans and webhooks.
TEST_PLAN = """\
  metered:
    currency: USD
    negotiable: {discount: 20%}
    limits:
      tokens: {quota: 1000/month, meter: tokens, adjustable: {max: 5000}}
      projects: {quota: 1000000/month, per: [project], adjustable: {max: 1000000, by: tenant}}
      rows: {quota: 0/month, meter: rows, overage: {price: 0.01}}
      spend: {quota: 999999999.999999999/month, meter: cost}
  llm:
    limits:
      calls: {quota: 1000/month}
      input: {quota: 100000/month, meter: input_tokens}
      output: {quota: 100000/month, meter: output_tokens}
"""
TEST_WEBHOOK = '    - {name: typescript, url: "http://127.0.0.1:%d/", types: [grant.made]}\n'


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", GUIDE.read_text(), re.DOTALL)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def start(binary: str, folder: Path, stack: ExitStack) -> dict[str, str]:
    http, grpc, guide_hook, test_hook = free_ports(4)
    secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
    env = {name: value for name, value in os.environ.items() if not name.startswith("QUOTALEDGER_") or "CHDB" in name}
    env |= {f"QUOTALEDGER_BILLING_WEBHOOKS_{n}_SECRETS": secret for n in (0, 1)}

    policy, config = blocks("yaml")
    for command in blocks("sh")[0].splitlines():
        _, *arguments = command.split()
        printed, name = subprocess.check_output([binary, *arguments], text=True), arguments[1].upper()
        env[f"{name}_TOKEN"] = printed.split()[0]
        config = config.replace(f"{name}_DIGEST", re.findall(r"token_sha256: \W?(\w+)", printed)[0])
    (folder / "guide.yaml").write_text(policy)
    subprocess.run([binary, "policy", "check", "--strict", "guide.yaml"], cwd=folder, env=env, check=True)
    (folder / "policy.yaml").write_text(policy + TEST_PLAN)
    (folder / "config.yaml").write_text(config.replace("8090", str(guide_hook)) + TEST_WEBHOOK % test_hook)

    flags = f"--policy policy.yaml --config config.yaml --http 127.0.0.1:{http} --grpc 127.0.0.1:{grpc}".split()
    log = folder / "dev.log"
    with log.open("w") as output:
        dev = subprocess.Popen([binary, "dev", *flags], cwd=folder, env=env, stdout=output, stderr=output)
    stack.callback(dev.wait)
    stack.callback(dev.terminate)
    deadline = time.monotonic() + 600  # The first run downloads ClickHouse.
    while "Ready:" not in log.read_text():
        if dev.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"dev did not start:\n{log.read_text()}")
        time.sleep(0.1)
    return env | {
        "DEV_URL": f"http://127.0.0.1:{http}",
        "GUIDE": str(GUIDE),
        "GUIDE_WEBHOOK_PORT": str(guide_hook),
        "LLM_SAMPLES": str(LLM_SAMPLES),
        "TEST_WEBHOOK_PORT": str(test_hook),
        "WEBHOOK_SECRET": secret,
        "no_proxy": "127.0.0.1",
    }


def main(binary: str, *commands: str) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = start(str(Path(binary).resolve()), folder, stack)
        running = [subprocess.Popen(command, shell=True, env=env) for command in commands]
        failed = [process.args for process in running if process.wait() != 0]
        if failed:
            sys.exit(f"dev's log ends:\n{(folder / 'dev.log').read_text()[-4000:]}\nfailed: {failed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
