"""From a raw log to live scores, with the commands and the code that the manual shows."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support import tabfraud


def test_the_demo_goes_from_a_raw_log_to_live_scores_and_the_manual_goes_on_from_there(tmp_path):
    done = tabfraud("demo", "--raw-log", "--set=models=[lgbm-imputed]", "--set=search.trials=8", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Guessed data.history: [card, merchant]" in done.stdout
    live = re.findall(r"^\d\d:\d\d  ([\d.]+)  (\w+)", done.stdout, re.MULTILINE)
    assert len(live) == 4
    # The same payment looks worse once it is one of a burst.
    assert float(live[-1][0]) > 2 * float(live[0][0])
    assert live[-1][1] != "allow"

    manual = (Path(__file__).parents[2] / "docs/history.md").read_text()
    code = re.search(r"## Scoring live\n.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    code += "import sys; print(model.record_payment(payment), {'pyspark', 'ray', 'torch'} & set(sys.modules))"
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("False set()\n", "")
