from coldsnap.ports import *  # noqa: F403
