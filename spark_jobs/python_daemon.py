"""Forks the Python workers of the Spark that tabfraud starts."""

import sys

if __name__ == "__main__":
    # Spark puts a zipped copy of pyspark first on the path. It has no bytecode, so every worker would compile it
    # anew, and every task would read the archives' directories again. The installed copy is the same.
    sys.path = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    for entry in [entry for entry in sys.path_importer_cache if entry.endswith((".zip", ".jar"))]:
        del sys.path_importer_cache[entry]

    from pyspark.daemon import manager

    manager()
