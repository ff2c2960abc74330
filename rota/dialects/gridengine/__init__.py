"""Grid Engine's commands and script headers, and the import of its settings."""
