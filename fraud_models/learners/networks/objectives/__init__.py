"""What an encoder is trained to do: one file per objective, and a registry."""
