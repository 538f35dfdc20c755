"""What tools of several kinds share."""
