import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.servers import free_port
from tests.support import TABFRAUD

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def test_its_commands_run_and_print_what_it_shows(tmp_path):
    script = "".join(re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)).replace("8000", str(free_port()))
    environment = os.environ | {
        "PATH": f"{Path(TABFRAUD).parent}:{os.environ['PATH']}",
        "no_proxy": "localhost",
    }
    with (log := tmp_path / "printed").open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            stdout=file,
            stderr=file,
            cwd=tmp_path,
            env=environment,
            start_new_session=True,
        )
    try:
        assert shell.wait(1200) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = log.read_text()
    for line in re.findall(r"^Guessed .*|^Model for [-\d]+", PAGE, re.MULTILINE):
        assert line in printed
    first, explained, recorded, last = map(
        json.loads, re.findall(r'\{"(?:status|score|recorded)".*?"release": "\w+"\}', printed)
    )
    assert 0 < explained["score"] < 1
    assert recorded["recorded"]
    assert first["release"] == explained["release"] != last["release"]
