"""When transactions happen, and which of them are frauds."""

import numpy as np


class Timeline:
    """Traffic has a daily and a weekly rhythm. Fraud keeps later hours and, with drift, comes in waves."""

    def __init__(self, *, n_rows: int, n_days: int, fraud_rate: float, drift: float, seed: int) -> None:
        self._n_rows = n_rows
        self._n_frauds = round(fraud_rate * n_rows)
        self._day = np.arange(24 * n_days + 1) / 24
        middle = self._day[:-1] + 1 / 48
        daytime = np.cos(2 * np.pi * (middle - 15 / 24))
        volume = np.exp(0.9 * daytime) * np.where(middle % 7 >= 5, 1.2, 1)
        phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, 2)
        waves = np.sin(2 * np.pi * middle / 23 + phase[0]) + np.sin(2 * np.pi * middle / 9 + phase[1])
        # Common fraud swings less, or some hours would need more frauds than they have rows.
        self._risk = np.exp((1 - 2 * fraud_rate) * (0.2 * np.tanh(drift) * waves - 0.4 * daytime))
        self._rows_before = _running_share(volume)
        self._frauds_before = _running_share(volume * self._risk)

    def draw(self, start: int, stop: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rising times, in days, of rows `start` to `stop`, and a mask of the frauds among them."""
        n_rows = stop - start
        # The running sums of exponential gaps are sorted uniform numbers.
        arrivals = np.cumsum(rng.standard_exponential(n_rows + 1))
        share = (start + n_rows * arrivals[:-1] / arrivals[-1]) / self._n_rows
        day = np.interp(share, self._rows_before, self._day)

        due = np.interp(np.array([start, stop]) / self._n_rows, self._rows_before, self._frauds_before)
        n_frauds = min(round(due[1] * self._n_frauds) - round(due[0] * self._n_frauds), n_rows)
        risk = self._risk.take((day * 24).astype(np.intp), mode="clip")
        fraud = np.zeros(n_rows, dtype=bool)
        fraud[np.argpartition(rng.standard_exponential(n_rows) / risk, n_frauds - 1)[:n_frauds]] = True
        return day, fraud


def _running_share(values: np.ndarray) -> np.ndarray:
    total = np.cumsum(values)
    return np.concatenate([[0], total / total[-1]])
