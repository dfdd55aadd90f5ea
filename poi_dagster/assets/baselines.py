"""The model of each sequential baseline."""

import dagster as dg

from poi_dagster.assets.options import by_city
from poi_dagster.assets.storing import stored
from poi_dagster.methods.baselines.sequential import USERS, train_sequential
from poi_dagster.settings.schema import Settings
from poi_dagster.store.building import AssetOutput, Build
from poi_dagster.store.splits import Splits


def sequential_model_of(name: str) -> dg.AssetsDefinition:
    @dg.asset(
        **by_city(f"{name}_model", settings=name, personal={USERS: "user_id"}),
        description=f"Cornac's network for {name}, trained on the train split, at its best epoch on validation.",
        group_name="baselines",
        kinds={"pytorch"},
        code_version="1",
    )
    @stored
    def model(build: Build, splits: Splits, settings: Settings) -> AssetOutput:
        return train_sequential(name, splits, getattr(settings, name), build.out)

    return model
