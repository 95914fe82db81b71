pixring_add_test(check_simd lossy_routines.c main.c routines.c trial.c)
