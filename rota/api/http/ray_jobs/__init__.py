"""Serves Ray's Jobs API, so that `ray job submit` queues a job in rota."""
