import os
import re
import subprocess
import sys
from pathlib import Path

from rig import URL


def test_the_guide_prints_what_it_says() -> None:
    guide = Path(os.environ["GUIDE"]).read_text()
    program, printed = ("".join(re.findall(rf"```{kind}\n(.*?)```", guide, re.DOTALL)) for kind in ("python", "text"))
    program = program.replace("8090", os.environ["GUIDE_WEBHOOK_PORT"]).replace("http://127.0.0.1:8080", URL)
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout == printed
