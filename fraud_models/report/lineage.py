"""What a report was made from."""

from typing import Any

from fraud_models.config.schema import Config
from fraud_models.data.tables.tables import Tables


def lineage(config: Config, tables: Tables) -> dict[str, Any]:
    return tables.lineage | {"settings": config.model_dump(mode="json", exclude={"resources"})}
