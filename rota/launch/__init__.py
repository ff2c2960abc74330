"""Starting and stopping Ray and the actors."""
