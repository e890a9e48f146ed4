"""What the adapters over agent frameworks' own tables are built on."""
