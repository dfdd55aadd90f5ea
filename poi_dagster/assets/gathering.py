"""For an asset that gathers the results of whichever methods a city has.

Dagster skips a step if any one of its inputs was skipped, unless they all fan in to one input of an op. So such an
asset is a graph of one op, which waits for them and then takes those that are current from the store.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dagster as dg

from poi_dagster.assets.options import by_city, key_of
from poi_dagster.resources.asset_graph import OPTIONAL_INPUTS, STORE


def gathering_asset(
    name: str, optional: Sequence[str], code_version: str, stored_as: Mapping[str, Any], **options: Any
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """`stored_as` has the options of `by_city`, whose `ins` must name every input. `options` are the asset's."""
    common = by_city(name, **stored_as, metadata={OPTIONAL_INPUTS: list(optional)})
    waited = {one.replace("/", "__"): dg.AssetIn(key_of(one), dagster_type=dg.Nothing) for one in optional}

    def decorate(function: Callable[..., Any]) -> dg.AssetsDefinition:
        gather = dg.op(
            name=f"poi_{name}_op",
            ins={"after": dg.In(dg.Nothing)},
            out=dg.Out(io_manager_key=STORE, is_required=False),
            code_version=code_version,
        )(function)

        @dg.graph_asset(
            key=common["key"],
            ins=common["ins"] | waited,
            partitions_def=common["partitions_def"],
            metadata=common["metadata"],
            description=function.__doc__,
            code_version=code_version,
            **options,
        )
        def graph(**inputs: Any) -> Any:
            return gather(
                after=[inputs[one] for one in waited], **{one: inputs[one] for one in common["ins"]}
            )

        return graph

    return decorate
