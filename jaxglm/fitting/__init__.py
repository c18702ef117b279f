"""From a specification and its rows to the estimates, through one driver."""
