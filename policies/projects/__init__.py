"""Policies for what projects are guaranteed, may borrow, and may spend."""
