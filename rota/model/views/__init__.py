"""What users are shown of jobs and of the cluster."""
