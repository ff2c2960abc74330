"""Jobs: admitting them, changing them and tracking their dependencies."""
