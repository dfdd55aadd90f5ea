"""Cornac's four networks, behind one call.

Cornac's own `fit` is not used. Except in GRU4Rec, a batch is a run of one user's check-ins, each a negative for the
others, which penalises revisits. Its transformers learn from one position of a window, and GRU4Rec's first weights
ignore the seed.

Shapes: B windows of T + 1 check-ins, M of which are asked for; P of the N places; D dimensions.
"""

import torch
from cornac.models.fpmc.fpmc import FPMC_Model
from cornac.models.gru4rec.gru4rec import GRU4RecModel
from cornac.models.sasrec.sasrec import SASRecModel
from cornac.models.transformer_rec.transformer_rec import TransformerRecModel
from torch import Tensor, nn

from poi_dagster.methods.baselines.settings import Bert4Rec, Fpmc, Gru4Rec, SasRec, SequentialSettings


class Network(nn.Module):
    """A window is a row of places, oldest first, and padded on the left with N. Its first is never asked for."""

    def __init__(self, settings: SequentialSettings, places: int) -> None:
        super().__init__()
        self.history, self.padding = settings.history, places

    def forward(self, users: Tensor, windows: Tensor, asked: Tensor, places: Tensor) -> Tensor:
        """[B], [B, T + 1], [B, T + 1] and [P] give [M, P]: the places' scores at each position that is asked for."""
        raise NotImplementedError

    def taught(self, targets: Tensor) -> Tensor:
        """Of the positions that may be asked for, those that a step of training does ask for."""
        return targets


class FpmcNetwork(Network):
    """Rendle, Freudenthaler and Schmidt-Thieme (2010): <user, place> + <last place, place>, with Cornac's bias."""

    USER_VECTORS = "model.UI_emb.weight"
    """It has a last row of zeros, for anyone unknown."""

    def __init__(self, settings: Fpmc, places: int, users: int) -> None:
        super().__init__(settings, places)
        self.model = FPMC_Model(users, places, settings.dimensions)

    def forward(self, users: Tensor, windows: Tensor, asked: Tensor, places: Tensor) -> Tensor:
        rows, positions = asked.nonzero(as_tuple=True)
        return self.model(users[rows], windows[rows, positions - 1], places)


class Gru4RecNetwork(Network):
    """Hidasi and others (2016), with one vector a place for input and output. The gradient spans the window."""

    def __init__(self, settings: Gru4Rec, places: int) -> None:
        super().__init__(settings, places)
        self.model = GRU4RecModel(
            places,
            layers=[settings.dimensions],
            dropout_p_embed=settings.dropout,
            dropout_p_hidden=settings.dropout,
        )
        self.model.Wy.sparse = self.model.By.sparse = False  # AdamW takes no sparse gradient.

    def forward(self, users: Tensor, windows: Tensor, asked: Tensor, places: Tensor) -> Tensor:
        model, read = self.model, windows[:, :-1]
        inputs, vectors, biases = model.Wy(read), model.Wy(places), model.By(places)
        states = [torch.zeros_like(inputs[:, 0])]
        for step, is_place in zip(model.DE(inputs).unbind(1), (read != self.padding).unbind(1), strict=True):
            states.append(model.G[0](step, states[-1]) * is_place[:, None])
        return model.score_items(model.D[0](torch.stack(states, 1)[asked]), vectors, biases)


class SasRecNetwork(Network):
    """Kang and McAuley (2018): causal self-attention, in which every position predicts the next."""

    def __init__(self, settings: SasRec, places: int) -> None:
        super().__init__(settings, places)
        self.model = SASRecModel(
            places,
            settings.dimensions,
            settings.history,
            settings.layers,
            settings.heads,
            use_biases=False,
            dropout=settings.dropout,
        )
        # Cornac keeps the last item along axis 1 of this output. With a new axis there, that is all of [B, T, D].
        self.model.last_layernorm.register_forward_hook(lambda _layer, _inputs, states: states[:, None])

    def forward(self, users: Tensor, windows: Tensor, asked: Tensor, places: Tensor) -> Tensor:
        states, vectors, _ = self.model(None, windows[:, :-1], places, return_hidden=True)
        return states[asked[:, 1:]] @ vectors.T


class Bert4RecNetwork(Network):
    """Sun and others (2019): bidirectional self-attention, which fills in masked positions."""

    def __init__(self, settings: Bert4Rec, places: int) -> None:
        super().__init__(settings, places)
        self.masked_share = settings.masked_share
        self.model = TransformerRecModel(
            places,
            "bert",
            settings.dimensions,
            settings.history + 1,
            settings.layers,
            settings.heads,
            settings.dropout,
        )
        # A masked position starts as the mean of its window. From BERT's own small weights it long learns nothing.
        for layer in self.model.backbone.encoder.layer:
            nn.init.eye_(layer.attention.self.value.weight)
            nn.init.eye_(layer.attention.output.dense.weight)

    def forward(self, users: Tensor, windows: Tensor, asked: Tensor, places: Tensor) -> Tensor:
        states = self.model.encode(windows.masked_fill(asked, self.model.mask_idx))
        return self.model.score_positions(states[asked], places)

    def taught(self, targets: Tensor) -> Tensor:
        is_masked = torch.rand(targets.shape) < self.masked_share
        is_masked[:, -1] = True
        return targets & is_masked


def network_for(settings: SequentialSettings, places: int, users: int) -> Network:
    match settings:
        case Fpmc():
            return FpmcNetwork(settings, places, users)
        case Bert4Rec():
            return Bert4RecNetwork(settings, places)
        case SasRec():
            return SasRecNetwork(settings, places)
    return Gru4RecNetwork(settings, places)
