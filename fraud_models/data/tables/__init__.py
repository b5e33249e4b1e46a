"""The Delta tables, and chosen rows of them."""
