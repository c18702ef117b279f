"""What a fit minimises: the parameters, their scaling, the penalties and the objective."""
