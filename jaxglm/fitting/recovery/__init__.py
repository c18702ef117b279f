"""What follows a failed first attempt: dependent columns, separation and boundaries."""
