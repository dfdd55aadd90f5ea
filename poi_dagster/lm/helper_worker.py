"""One of `Helpers`: `python -m poi_dagster.lm.helper_worker RANK`. It decodes each batch that it is sent."""

import os
import pickle
import sys
import traceback
from contextlib import suppress
from typing import BinaryIO


def serve(rank: int, tasks: BinaryIO, results: BinaryIO) -> None:
    import torch

    from poi_dagster.lm.decoders import AdapterDecoders
    from poi_dagster.lm.devices import take_gpu

    decoders, result = None, None
    while True:
        (backbone, ids, hardware), (adapter, threads, batch) = pickle.load(tasks)
        try:
            take_gpu(hardware, rank)
            torch.set_num_threads(threads)
            decoders = decoders or AdapterDecoders(backbone, ids, hardware, is_helper=True)
            fault, result = None, decoders(adapter).decode(batch)
        except Exception as error:  # The run that asked for it fails with its cause.
            fault = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
        pickle.dump((fault, result), results)
        results.flush()


if __name__ == "__main__":
    # Whatever a library prints must not land among the results.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        serve(int(sys.argv[1]), sys.stdin.buffer, output)
