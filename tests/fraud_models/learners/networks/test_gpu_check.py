import subprocess
import sys
from pathlib import Path

import pytest

# Any other library that the project depends on then fails to import.
ONLY_TORCH_AND_NUMPY = """
import sys
sys.modules.update(dict.fromkeys("pyarrow pydantic safetensors scipy onnx tabm lightgbm pandas yaml ray".split()))
from benchmarks.gpu import main
sys.exit(main("--device cpu --size small --features 8 --batch-size 256".split()))
"""


@pytest.mark.engine
def test_the_check_of_a_gpu_passes_on_a_cpu_with_only_torch_and_numpy():
    root = Path(__file__).parents[4]
    done = subprocess.run(
        [sys.executable, "-c", ONLY_TORCH_AND_NUMPY], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok     weights that differ after resuming: 0") == 4
