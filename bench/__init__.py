"""Times Lockstep and its peers on the same work."""
