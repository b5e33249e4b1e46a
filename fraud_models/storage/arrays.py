"""Float32 arrays as the bytes of a stage's file."""

import io

import numpy as np


def dump_array(values: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), values.astype(np.float32), allow_pickle=False)
    return file.getvalue()


def load_array(content: bytes) -> np.ndarray:
    return np.load(io.BytesIO(content), allow_pickle=False)
