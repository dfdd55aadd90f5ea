"""Turns prose samples into packs, in which one pass over a history teaches all of its check-ins."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from poi_dagster.lm import prose
from poi_dagster.lm.prefix_tree import PrefixTree, groups
from poi_dagster.lm.samples import RUNNERS_UP_SHARE, Prompt, Sample
from poi_dagster.lm.semantic_ids import SemanticIds
from poi_dagster.lm.vocabulary import Vocabulary
from poi_dagster.settings.training import Generator

QUESTION_WEIGHT = 3.0
"""A prompt's own question counts as much as this many of its check-ins, since only it follows the whole prompt."""
SORTED_TOGETHER = 1024


class Packer:
    def __init__(self, vocabulary: Vocabulary, ids: SemanticIds, settings: Generator) -> None:
        self._ids, self._most = vocabulary.own(ids.tokens), settings.max_tokens
        self._new_place_weight = settings.new_place_weight
        self._untimed = vocabulary.encode([prose.UNTIMED])

    def __call__(self, samples: Iterable[Sample], teach_history: bool) -> Iterator[Sample]:
        """Neighbouring samples that start alike go into one pack. Those that ask for text come back as they are."""
        remaining = iter(samples)
        while chunk := list(islice(remaining, SORTED_TOGETHER)):
            yield from (sample for sample in chunk if not _can_pack(sample))
            chunk = [sample for sample in chunk if _can_pack(sample) and sample.places[0] < len(self._ids)]
            for rows in groups([sample.prompt.tokens[:, 0] for sample in chunk], self._most):
                yield self._pack([chunk[row] for row in rows], teach_history)

    def singly(self, samples: Iterable[Sample], teach_history: bool) -> Iterator[Sample]:
        """A pack for each sample, so that a batch holds as many questions as it has samples."""
        return (pack for sample in samples for pack in self([sample], teach_history))

    def _pack(self, samples: Sequence[Sample], teach_history: bool) -> Sample:
        # Each target is what comes before an id, the id's place, and its weight.
        targets: list[tuple[NDArray[np.int32], int, float]] = []
        for sample in samples:
            others = QUESTION_WEIGHT * RUNNERS_UP_SHARE / max(len(sample.places) - 1, 1)
            weights = [QUESTION_WEIGHT, *[others] * (len(sample.places) - 1)]
            targets += [
                (sample.prompt.tokens[:, 0], *pair) for pair in zip(sample.places, weights, strict=True)
            ]
        if teach_history:
            targets += self._history_targets([sample.prompt for sample in samples])
        targets = [
            (before, place, weight * self._share(before, place))
            for before, place, weight in targets
            if place < len(self._ids)
        ]
        tree = PrefixTree.of([np.append(before, self._ids[place, :-1]) for before, place, _ in targets])
        depth, kept = self._ids.shape[1], dict[tuple[int, int], tuple[NDArray[np.int32], int, float]]()
        for path, (_, place, weight) in zip(tree.paths, targets, strict=True):
            kept.setdefault((path[-depth], place), (path[-depth:], place, weight))
        states, places, kept_weights = zip(*kept.values(), strict=True)
        return Sample(
            Prompt(tree.tokens[:, None]),
            places=np.array(places, np.int32),
            ends=tree.ends,
            states=np.concatenate(states),
            weights=np.array(kept_weights, np.float32),
        )

    def _share(self, before: NDArray[np.int32], place: int) -> float:
        """A place that the prompt does not name can only be guessed, and its large loss would drown the others."""
        return 1.0 if self._ids[place].tobytes() in before.tobytes() else self._new_place_weight

    def _history_targets(self, prompts: Sequence[Prompt]) -> list[tuple[NDArray[np.int32], int, float]]:
        """Each check-in once as its line asks it, and once more with no time if a prompt's question has none."""
        paths, targets = PrefixTree.of([prompt.tokens[:, 0] for prompt in prompts]).paths, {}
        for prompt, path in zip(prompts, paths, strict=True):
            tokens = prompt.tokens[:, 0]
            untimed = np.array_equal(tokens[-len(self._untimed) :], self._untimed)
            for line, start, place in prompt.visits.tolist():
                targets[path[start], place, True] = tokens[:start], place, 1.0
                if untimed and (path[start], place, False) not in targets:
                    targets[path[start], place, False] = np.append(tokens[:line], self._untimed), place, 1.0
        return list(targets.values())


def _can_pack(sample: Sample) -> bool:
    return not sample.prompt.copies and len(sample.places) > 0
