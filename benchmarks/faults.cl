// y = 2x, unless FAULT says otherwise. ID only makes each configuration a program of its own.

#if FAULT == 4
#error this configuration does not compile
#endif

__kernel void faulty(const int n, const __global float* x, __global float* y) {
    const int i = get_global_id(0);
    y[i] = 2 * x[i] + (ID < 0);
    if (i > 0) return;
#if FAULT == 1
    while (((volatile const __global float*)x)[0] >= 0) y[0] += 1;
#elif FAULT == 2
    y[(long)n << 28] = 1;
#elif FAULT == 3
    y[n] = 1;
#elif FAULT == 5
    y[0] += 1;
#endif
}
