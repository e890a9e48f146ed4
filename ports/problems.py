"""What an adapter passed over, for `coldsnap doctor`."""

from coldsnap.ports.base import Value


class Problem(Value):
    """A file that was passed over, why, and what to do about it. For the Host only."""

    path: str
    cause: str
    remedy: str
