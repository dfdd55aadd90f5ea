"""A trained sequential baseline as a recommender, and as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from poi_dagster.common.files import read_json, write_json
from poi_dagster.data.query import Query
from poi_dagster.data.recommender import Recommender, Scored
from poi_dagster.methods.baselines.networks import FpmcNetwork, network_for
from poi_dagster.methods.baselines.sequential import USERS
from poi_dagster.methods.baselines.settings import SequentialSettings

WEIGHTS, SHAPE = "weights.safetensors", "shape.json"


class SequentialModel(Recommender):
    """It reads place ids alone, and knows only the catalog's first `places`, which are the fitted ones."""

    batch_size = 64
    gives_log_probabilities = True

    def __init__(self, settings: SequentialSettings, places: int, user_ids: Sequence[str]) -> None:
        self.settings, self.network = settings, network_for(settings, places, len(user_ids))
        self._users = {user_id: number for number, user_id in enumerate(user_ids)}

    def propose(self, queries: Sequence[Query], k: int) -> list[Scored]:
        users, windows = self.inputs(queries)
        places, scores = np.arange(self.network.padding, dtype=np.int32), self.scores(users, windows).numpy()
        # It has no view on a history with no place that it knows.
        counts = np.where(windows[:, -2] == self.network.padding, 0, len(places))
        return [(places[:count], row[:count]) for row, count in zip(scores, counts, strict=True)]

    def inputs(self, queries: Sequence[Query]) -> tuple[Tensor, Tensor]:
        """Each query's user, and its window, whose last position is left for the answer."""
        history, padding = self.network.history, self.network.padding
        windows = np.full((len(queries), history + 1), padding)
        for window, query in zip(windows, queries, strict=True):
            known = query.history.place[query.history.place < padding][-history:]
            window[history - len(known) : history] = known
        users = [self._users.get(query.user_id, len(self._users)) for query in queries]
        return torch.tensor(users), torch.from_numpy(windows)

    @torch.no_grad()
    def scores(self, users: Tensor, windows: Tensor) -> Tensor:
        """[query, place]: log-probabilities."""
        asked = torch.zeros_like(windows, dtype=torch.bool)
        asked[:, -1] = True
        return self.network(users, windows, asked, torch.arange(self.network.padding)).log_softmax(1)

    def save(self, folder: Path) -> None:
        weights = self.network.state_dict()
        if (vectors := weights.pop(FpmcNetwork.USER_VECTORS, None)) is not None:
            # In a table, so that forgetting a user takes their row out.
            table = pd.DataFrame({"user_id": list(self._users), "vector": list(vectors[:-1].numpy())})
            table.to_parquet(folder / USERS)
        save_file(weights, folder / WEIGHTS)
        write_json(folder / SHAPE, {"places": self.network.padding, "settings": self.settings.model_dump()})

    @classmethod
    def load(cls, folder: Path, kind: type[SequentialSettings]) -> Self:
        shape, weights, user_ids = read_json(folder / SHAPE), load_file(folder / WEIGHTS), list[str]()
        settings = kind(**shape["settings"])
        if (folder / USERS).exists():
            table = pd.read_parquet(folder / USERS)
            vectors = np.stack([*table["vector"], np.zeros(settings.dimensions, np.float32)])
            user_ids, weights[FpmcNetwork.USER_VECTORS] = table["user_id"].tolist(), torch.from_numpy(vectors)
        model = cls(settings, shape["places"], user_ids)
        model.network.load_state_dict(weights)
        # In 32 bits, the size of a batch can swap two places that nearly tie.
        model.network.double().eval()
        return model
