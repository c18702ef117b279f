"""Models, and what autodiff derives for one row."""
