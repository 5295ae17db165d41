"""Methods that learn the treatment, or an outcome, out of fold."""
