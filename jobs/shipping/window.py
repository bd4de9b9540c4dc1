"""How many bytes capture may have on their way to Kafka.

The limit is what the link has delivered in the last second. So a link with a long round trip is
kept full. On a slow link, no frame waits so long that it times out, or that the lease which it
would renew runs out.
"""

from collections import deque

MIN_BYTES = 256 << 10
MAX_BYTES = 8 << 20
_MEASURED_SECONDS = 1.0


class Window:
    def __init__(self) -> None:
        self._deliveries: deque[tuple[float, int]] = deque()
        self._bytes = 0

    def delivered(self, size_bytes: int, now: float) -> None:
        self._forget(now)
        self._deliveries.append((now, size_bytes))
        self._bytes += size_bytes

    def size(self, now: float) -> int:
        self._forget(now)
        return min(max(self._bytes, MIN_BYTES), MAX_BYTES)

    def has_room(self, bytes_in_flight: int, now: float) -> bool:
        return bytes_in_flight < self.size(now)

    def _forget(self, now: float) -> None:
        while self._deliveries and self._deliveries[0][0] < now - _MEASURED_SECONDS:
            self._bytes -= self._deliveries.popleft()[1]
