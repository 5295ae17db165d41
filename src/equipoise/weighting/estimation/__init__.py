"""From a weighting and an outcome to an effect with its error."""
