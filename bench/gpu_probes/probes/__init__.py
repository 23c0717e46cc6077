"""One module per subject. `support.probe` registers the functions in them."""
