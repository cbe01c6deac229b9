"""Running a recorded run again, for real."""
