"""All that differs between Linux, macOS and Windows: files, locks, processes. Internal."""
