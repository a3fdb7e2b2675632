/* The sampling of the C benchmarks, which is also that of yardstick.c and `transom bench`. */
#include <stdlib.h>
#include <time.h>

static inline double node_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static inline int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Nanoseconds a step: the median of five samples of at least `shortest` seconds and a multiple of `steps` steps.
 * `sample` runs as many steps as it is told, and must give every rank the same number of seconds. */
static inline double median_nanoseconds(double (*sample)(long steps), long steps, double shortest) {
    enum { SAMPLES = 5 };
    sample(steps); /* This faults the pages in. */
    /* A sample must be long enough twice running, since once may be noise. */
    for (int long_enough = 0; long_enough < 2;) {
        if (sample(steps) >= shortest) long_enough++;
        else long_enough = 0, steps *= 2;
    }
    double seconds[SAMPLES];
    for (int s = 0; s < SAMPLES; s++) seconds[s] = sample(steps);
    qsort(seconds, SAMPLES, sizeof *seconds, ascending);
    return 1e9 * seconds[SAMPLES / 2] / steps;
}
