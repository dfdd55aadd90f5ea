"""Our trainer against a plain padded `Trainer` loop: python -m benchmarks.trainer CITY"""

import tempfile
from pathlib import Path

import numpy as np
import transformers
import typer

from benchmarks.common import built, timed
from poi_dagster.assets.generative import read_ids
from poi_dagster.generative.models import add_lora, load_network, vocabulary_of
from poi_dagster.generative.samples import write_samples
from poi_dagster.generative.sid import HistoryPrompter, next_place_samples
from poi_dagster.generative.training import recipe
from poi_dagster.generative.training.job import Job


def main(city: str, steps: int = 32, batch_size: int = 16, history: int = 20) -> None:
    """The same prose samples, backbone and adapter. Both times include loading the model."""
    source = built(city)
    base, settings = source.require("backbone").folder, source.settings.sid
    vocabulary = vocabulary_of(base)
    prompter = HistoryPrompter(
        settings.model_copy(update={"prompt": "prose", "history": history}),
        vocabulary,
        source.context.call(read_ids),
    )
    samples = list(next_place_samples(source.data.examples("train").sample(steps * batch_size, 0), prompter))
    training = settings.training.model_copy(update={"batch_size": batch_size, "epochs": 1, "checkpoints": 1})

    def ours(work: Path) -> None:
        write_samples(samples, work / "train")
        write_samples(samples[:1], work / "validation")
        paths = {"train": work / "train", "validation": work / "validation", "work": work, "base": base}
        ids, hardware = source.require("semantic_ids").folder, source.settings.hardware
        job = Job(**paths, semantic_ids=ids, tune="lora", training=training, hardware=hardware, seed=0)
        recipe.train(job, lambda report: None)

    def plain(work: Path) -> None:
        network, rows = load_network(base), []
        add_lora(network, training, base)
        for sample in samples:
            prompt, answer = (
                sample.prompt.tokens[:, 0],
                vocabulary.own(source.context.call(read_ids).of(sample.places[0])),
            )
            rows.append(
                {
                    "input_ids": np.append(prompt, answer).tolist(),
                    "labels": [-100] * len(prompt) + answer.tolist(),
                }
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.pad_token = tokenizer.eos_token
        arguments = transformers.TrainingArguments(
            work,
            per_device_train_batch_size=batch_size,
            num_train_epochs=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
        transformers.Trainer(network.lm, arguments, collator, rows).train()

    print(f"{len(samples)} samples of {np.mean([len(s.prompt.tokens) for s in samples]):.0f} tokens")
    rates = {}
    # The first round pays for imports and is not counted.
    for loop in (ours, plain) * 2:
        with tempfile.TemporaryDirectory() as work:
            rates[loop.__name__] = len(samples) / timed(lambda: loop(Path(work)))[1]  # noqa: B023
    print(f"ours: {rates['ours']:.1f} samples a second; Trainer: {rates['plain']:.1f}")
    print(f"ours is {rates['ours'] / rates['plain']:.1f} times as fast")


if __name__ == "__main__":
    typer.run(main)
