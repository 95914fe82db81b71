"""What a step holds: spaces, the schema, nests, casts, and whether spaces fit a ring."""
