"""Task groups, blocking calls, the guard around a port, backoff and the clock. Internal."""
