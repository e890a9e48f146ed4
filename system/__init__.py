"""What asks the operating system directly: files, their stamps, locks and forks. Internal."""
