"""Does what a client needs only for a cluster on another machine, with which it shares no files."""
