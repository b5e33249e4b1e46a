"""Trains each seed of each network."""

from ray_jobs.launch import main

if __name__ == "__main__":
    main(__doc__, "finetune")
