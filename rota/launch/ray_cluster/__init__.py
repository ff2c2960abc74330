"""Runs in the supervisor's child process: starts or joins Ray, and creates rota's actors on it."""
