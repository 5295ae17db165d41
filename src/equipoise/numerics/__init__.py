"""Arrays in, arrays out: blocks of rows, losses, the solver, and the stages that influence flows through."""
