"""LightGBM: the search space, the search and single fits."""
