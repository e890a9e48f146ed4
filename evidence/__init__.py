"""From a Session's events to the redacted turns that a model may see."""
