"""Holds the commands that submit jobs, follow them and change them."""
