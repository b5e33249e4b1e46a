"""Tunes the LightGBM models by random search, and fits each seed of the best settings."""

from ray_jobs.launch import main

if __name__ == "__main__":
    main(__doc__, "tune")
