"""Does the gateway's background work: it removes old files, and stops an idle cluster."""
