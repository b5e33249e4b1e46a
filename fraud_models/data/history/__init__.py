"""Features from the past of a payment's keys: its card, merchant or device. docs/history.md describes them."""
