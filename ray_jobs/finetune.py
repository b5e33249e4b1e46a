"""Trains each seed of each network on the Control Group."""

from ray_jobs.launch import main

if __name__ == "__main__":
    main(__doc__, "finetune")
