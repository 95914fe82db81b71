"""When a worker that has failed is started again. The timings are the launcher's."""

import threading
import time

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_HEALTHY_SECONDS = 10.0  # a worker that ran for this long starts again from the first pause


class Restarts:
    """One worker's. `limit` is -1 for no limit."""

    def __init__(self, limit: int) -> None:
        self.count, self._limit = 0, limit
        self._pause, self._started = _FIRST_PAUSE, time.monotonic()

    @property
    def are_left(self) -> bool:
        return self.count != self._limit

    def take(self, closing: threading.Event) -> bool:
        """Wait until the next is due. False if none is left, or `closing` is set meanwhile."""
        if time.monotonic() - self._started >= _HEALTHY_SECONDS:
            self._pause = _FIRST_PAUSE
        if not self.are_left or closing.wait(self._pause):
            return False
        self.count += 1
        self._pause, self._started = min(2 * self._pause, _LONGEST_PAUSE), time.monotonic()
        return True
