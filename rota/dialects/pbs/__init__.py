"""The PBS dialect: the `#PBS` lines of Torque and PBS Pro. It has no commands."""
