"""Pre-trains the encoders of the networks."""

from ray_jobs.launch import main

if __name__ == "__main__":
    main(__doc__, "pretrain")
