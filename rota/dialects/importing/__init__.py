"""What the importers of all dialects share: the draft of the settings, and its YAML writer."""
