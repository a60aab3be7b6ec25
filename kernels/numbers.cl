// Numbers and vectors of them, in the PRECISION that is defined: 16, 32, 64, 3232 or 6464.
//
// `stored` is an element in global memory, and `number` one in a register or in local memory.
// They differ only for halves, which are computed as floats.

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)

#if PRECISION == 64 || PRECISION == 6464
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
#else
#define REAL float
#endif

// The built-in vector type that holds `width` numbers.
#define VECTOR_OF(width) VECTOR_##width
#define VECTOR(width) VECTOR_OF(width)

#if PRECISION == 3232 || PRECISION == 6464
#define VECTOR_1 JOIN(REAL, 2)
#define VECTOR_2 JOIN(REAL, 4)
#define VECTOR_4 JOIN(REAL, 8)
#define VECTOR_8 JOIN(REAL, 16)
typedef VECTOR(1) number;

number multiply_add(number a, number b, number sum) {
    return (number)(sum.x + a.x * b.x - a.y * b.y, sum.y + a.x * b.y + a.y * b.x);
}
#else
#define VECTOR_1 REAL
#define VECTOR_2 JOIN(REAL, 2)
#define VECTOR_4 JOIN(REAL, 4)
#define VECTOR_8 JOIN(REAL, 8)
typedef VECTOR(1) number;

number multiply_add(number a, number b, number sum) { return a * b + sum; }
#endif

#define ZERO ((number)(0))

number multiply(number a, number b) { return multiply_add(a, b, ZERO); }

// `width` numbers, moved as one vector and computed with one by one.
#define PACK(width) union { VECTOR(width) whole; number at[width]; }

// The vector at `index`, counted in vectors, from an address that is aligned to one.
#if PRECISION == 16
typedef half stored;
#define vloada_half1 vload_half
#define vstorea_half1 vstore_half
#define LOAD_HALVES(width) vloada_half##width
#define STORE_HALVES(width) vstorea_half##width
#define LOAD(width, from, index) LOAD_HALVES(width)(index, from)
#define STORE(width, to, index, value) STORE_HALVES(width)(value, index, to)
#else
typedef number stored;
#define LOAD(width, from, index) (((const __global VECTOR(width)*)(from))[index])
#define STORE(width, to, index, value) (((__global VECTOR(width)*)(to))[index] = (value))
#endif
