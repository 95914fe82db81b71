pixring_add_test(check_simd main.c routines.c trial.c)
