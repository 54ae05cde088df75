"""Entry point of the worker process in which `hf-msa compare` trains one seed."""

import os
import pickle
import signal
import sys
from threading import Thread

from hf_msa.cli.import_optimization import suspend_gc_for_imports


def main() -> None:
    """Reads the pickled training flags, corpus and thread count from stdin, and runs the training."""
    # The job is pickled twice. Reading only the outer pickle unblocks the parent process before the slow imports.
    serialized_job = pickle.load(sys.stdin.buffer)
    Thread(target=_terminate_on_parent_exit, daemon=True).start()
    with suspend_gc_for_imports():
        import torch

        from hf_msa.cli.openmp import adapt_openmp_to_load
        from hf_msa.training.config.parsing import parse_settings
        from hf_msa.training.run import run_training

    flags, corpus, thread_count = pickle.loads(serialized_job)
    torch.set_num_threads(thread_count)
    with adapt_openmp_to_load():
        run_training(parse_settings(flags), corpus)


def _terminate_on_parent_exit() -> None:
    """Sends SIGTERM to this process at EOF on stdin, so that an orphaned worker releases its run directory lock."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
