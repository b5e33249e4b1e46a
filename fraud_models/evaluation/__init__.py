"""How good scores are, and which decisions follow from them."""
