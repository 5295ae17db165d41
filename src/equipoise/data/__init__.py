"""From the user's table to arrays: files, columns, formulas and treatment coding."""
