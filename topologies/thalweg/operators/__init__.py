"""What each step of a plan does to a batch, and the plan itself. No I/O. Internal."""
