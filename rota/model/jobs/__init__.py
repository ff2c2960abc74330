"""Jobs, their tasks and their attempts."""
