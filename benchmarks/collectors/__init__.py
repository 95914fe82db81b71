"""pixring beside other ways of stepping many envs. docs/performance.md has the method."""
