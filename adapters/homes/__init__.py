"""What the adapters over agents' homes share. Each agent extends `home.FileHome`."""
