"""The plain-PyTorch training loop, and the files it leaves."""
