"""From environments into a ring: the stepper, Play, Record and the vector envs."""
