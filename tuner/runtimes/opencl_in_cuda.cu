// As much of OpenCL C as the built-in kernels and device_checks.cl use, so that they are written
// once. opencl_in_cuda.py rewrites the little that macros cannot.

#define __kernel extern "C" __global__
#define __global
#define restrict __restrict__
#define reqd_work_group_size(x, y, z) launch_bounds((x) * (y) * (z))
#define barrier(fence) __syncthreads()
#define atomic_add atomicAdd

typedef unsigned char uchar;
typedef unsigned int uint;
typedef unsigned long long ulong;
typedef unsigned short half;

__device__ inline ulong along(int axis, uint3 v) { return axis == 0 ? v.x : axis == 1 ? v.y : v.z; }
__device__ inline ulong get_group_id(int axis) { return along(axis, blockIdx); }
__device__ inline ulong get_local_id(int axis) { return along(axis, threadIdx); }
__device__ inline ulong get_local_size(int axis) { return along(axis, blockDim); }
__device__ inline ulong get_global_id(int axis) {
    return get_group_id(axis) * get_local_size(axis) + get_local_id(axis);
}

// The vector types that CUDA lacks. No load is wider than 16 bytes, so none needs more alignment.
template <class Element, int lanes>
struct alignas(sizeof(Element) * lanes < 16 ? sizeof(Element) * lanes : 16) vector_type {
    Element at[lanes];
};
typedef vector_type<float, 8> float8;
typedef vector_type<float, 16> float16;
#define double4 double_4
typedef vector_type<double, 4> double_4;
typedef vector_type<double, 8> double8;
typedef vector_type<double, 16> double16;

// `(type)(x, y)` in OpenCL. A vector is given one value only to make it zero.
template <class Type> __device__ inline Type literal(int) { return Type{}; }
template <> __device__ inline float literal<float>(int x) { return x; }
template <> __device__ inline double literal<double>(int x) { return x; }
template <class Type, class X, class Y> __device__ inline Type literal(X x, Y y) {
    Type pair;
    pair.x = x, pair.y = y;
    return pair;
}

#define PAIR_OPERATORS(Pair, Element)                                                    \
    __device__ inline Pair operator-(Pair a) { return {-a.x, -a.y}; }                    \
    __device__ inline Pair operator*(Pair a, Element b) { return {a.x * b, a.y * b}; }   \
    __device__ inline Pair operator/(Pair a, Element b) { return {a.x / b, a.y / b}; }   \
    __device__ inline void operator+=(Pair& a, Pair b) { a.x += b.x, a.y += b.y; }
PAIR_OPERATORS(int2, int)
PAIR_OPERATORS(float2, float)
PAIR_OPERATORS(double2, double)

__device__ inline float vload_half(ulong i, const half* halves) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(halves[i]));
    return value;
}
__device__ inline void vstore_half(float value, ulong i, half* halves) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(halves[i]) : "f"(value));
}

#define HALF_VECTORS(lanes)                                                                \
    __device__ inline float##lanes vloada_half##lanes(ulong i, const half* halves) {       \
        const vector_type<half, lanes> read = ((const vector_type<half, lanes>*)halves)[i]; \
        union { float##lanes whole; float at[lanes]; } wide;                               \
        for (int lane = 0; lane < lanes; lane++) wide.at[lane] = vload_half(lane, read.at); \
        return wide.whole;                                                                 \
    }                                                                                      \
    __device__ inline void vstorea_half##lanes(float##lanes value, ulong i, half* halves) { \
        const union { float##lanes whole; float at[lanes]; } wide = {value};               \
        vector_type<half, lanes> narrow;                                                   \
        for (int lane = 0; lane < lanes; lane++) vstore_half(wide.at[lane], lane, narrow.at); \
        ((vector_type<half, lanes>*)halves)[i] = narrow;                                   \
    }
HALF_VECTORS(2)
HALF_VECTORS(4)
HALF_VECTORS(8)
