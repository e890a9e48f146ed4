"""The actors that call the ports, and their messages. Internal: use `coldsnap.open_pipeline`."""
