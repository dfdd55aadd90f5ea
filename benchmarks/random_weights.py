"""Writes a model's architecture with random weights, as a control: python -m benchmarks.random_weights MODEL FOLDER

Name the folder as a method's `model` to see what pretraining adds.
"""

from pathlib import Path

import torch
import transformers
import typer


def main(model: str, folder: Path) -> None:
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(model)
    ).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)


if __name__ == "__main__":
    typer.run(main)
