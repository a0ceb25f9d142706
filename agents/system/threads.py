"""Work that goes on beside the caller's, and never keeps its process alive."""

import threading
from collections.abc import Callable


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
