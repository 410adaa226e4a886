"""Keeps a worker process from outliving a caller that was killed outright."""

import multiprocessing
import os
import threading


def end_with_caller() -> None:
    """Call it in the worker. It ends even one that is blocked."""

    def watch() -> None:
        if caller := multiprocessing.parent_process():
            caller.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
