"""Jobs: taking them, changing them and tracking their dependencies."""
