"""What our decoder and trainer replace, written the usual way with Transformers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import transformers

from poi_dagster.data.recommender import Scored
from poi_dagster.lm.decoding import Decoder
from poi_dagster.lm.samples import Prompt


def beam_search_with_transformers(
    decoder: Decoder, prompts: Sequence[Prompt], beams: int, batch_size: int = 4
) -> list[Scored]:
    """`generate` with `prefix_allowed_tokens_fn`, renormalised over the ids that exist as ours is."""
    place_of = {tuple(tokens): place for place, tokens in enumerate(decoder.trie.ids.tolist())}
    following: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for tokens in place_of:
        for level, token in enumerate(tokens):
            following[tokens[:level]].add(token)
    allowed, depth = {prefix: sorted(tokens) for prefix, tokens in following.items()}, decoder.trie.depth
    pad = torch.nn.utils.rnn.pad_sequence
    results = []
    for start in range(0, len(prompts), batch_size):
        rows = [torch.tensor(p.tokens[:, 0], dtype=torch.long) for p in prompts[start : start + batch_size]]
        ids, mask = (pad(part, True, 0, "left") for part in (rows, list(map(torch.ones_like, rows))))
        found = decoder.network.lm.generate(
            ids.to(decoder.network.device),
            attention_mask=mask.to(decoder.network.device),
            generation_config=transformers.GenerationConfig(
                num_beams=beams,
                num_return_sequences=beams,
                max_new_tokens=depth,
                length_penalty=0.0,
                renormalize_logits=True,
                return_dict_in_generate=True,
                output_scores=True,
                pad_token_id=0,
            ),
            prefix_allowed_tokens_fn=lambda _, so_far, width=ids.shape[1]: allowed.get(
                tuple(so_far[width:].tolist()), [1]
            ),
        )
        places = np.array(
            [place_of[tuple(tokens)] for tokens in found.sequences[:, -depth:].tolist()], np.int32
        )
        scores = found.sequences_scores.double().cpu().numpy()
        results += zip(places.reshape(-1, beams), scores.reshape(-1, beams), strict=True)
    return results


def write_with_transformers(decoder: Decoder, prompts: Sequence[Prompt], most: int) -> list[str]:
    """Greedy `generate`, for prompts of one length."""
    ids = decoder.network.padded([prompt.tokens[:, 0] for prompt in prompts], 0)
    config = transformers.GenerationConfig(max_new_tokens=most, pad_token_id=0)
    written = decoder.network.lm.generate(ids, attention_mask=torch.ones_like(ids), generation_config=config)
    return [decoder.vocabulary.decode(tokens) for tokens in written[:, ids.shape[1] :].tolist()]
