"""The one benchmark: cases.py lists the cases, and the package `sides` has their work."""
