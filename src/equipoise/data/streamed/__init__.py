"""Tables that are never held whole: they are read a part at a time, here or on a cluster."""
