// Checks arrays that are too large to download for every configuration.
// A work-group covers SPAN consecutive elements for each of its work-items.

#define EACH_ELEMENT(i, count)                                                       \
    for (ulong i = (ulong)get_group_id(0) * get_local_size(0) * SPAN + get_local_id(0), \
               end = min(count, i + get_local_size(0) * SPAN);                       \
         i < end; i += get_local_size(0))

// Each word's term is a bijection of it, so no change to one word can leave the sum as it was.
__kernel void checksum(__global const uint* words, ulong count, __global uint* answer) {
    uint sum = 0;
    EACH_ELEMENT(i, count) {
        uint term = (words[i] + (uint)i) * 0x9E3779B1u;
        term = (term ^ (term >> 15)) * 0x85EBCA77u;
        sum += term ^ (term >> 13);
    }
    atomic_add(answer, sum);
}

// Arithmetic for every work-item, which brings an idle GPU up to its clock frequency.
__kernel void spin(ulong count, __global uint* answer) {
    uint state = (uint)get_global_id(0);
    for (uint step = 0; step < 4096; step++) state = (state ^ (state >> 15)) * 0x85EBCA77u + step;
    if (state == (uint)count) *answer = 1;
}

#define COMPARE(name, Stored, Number, load)                                          \
    __kernel void name(__global const Stored* actual, __global const Stored* expected, \
                       Number rtol, Number atol, ulong count, __global uint* answer) { \
        EACH_ELEMENT(i, count) {                                                     \
            const Number wanted = load(i, expected);                                 \
            const Number error = fabs(load(i, actual) - wanted);                     \
            if (!isfinite(error) || error > atol + rtol * fabs(wanted)) *answer = 1; \
        }                                                                            \
    }

#define LOAD(i, array) array[i]
#define LOAD_BYTE(i, array) (float)array[i]

COMPARE(compare_uint8, uchar, float, LOAD_BYTE)
COMPARE(compare_float16, half, float, vload_half)
COMPARE(compare_float32, float, float, LOAD)

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if defined(cl_khr_fp64) || defined(__CUDACC__)
COMPARE(compare_float64, double, double, LOAD)
#endif
