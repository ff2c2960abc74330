"""Grid Engine's commands, as a translation over the client, and the import of its settings."""
