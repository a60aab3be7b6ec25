// The sum of a polynomial over many halves, in two launches: one total a block, then one of those.

#include <cuda_fp16.h>

__constant__ float coefficients[3];

// The first thread returns the sum of all the block's values.
__device__ float block_sum(float value) {
    extern __shared__ float by_warp[];
    for (int distance = warpSize / 2; distance; distance /= 2)
        value += __shfl_down_sync(~0u, value, distance);
    if (threadIdx.x % warpSize == 0) by_warp[threadIdx.x / warpSize] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < blockDim.x / warpSize; warp++) value += by_warp[warp];
    return value;
}

template <int VECTOR>
struct alignas(2 * VECTOR) Halves {
    __half values[VECTOR];
};

template <int BLOCK, int VECTOR, int UNROLL>
__global__ void __launch_bounds__(BLOCK) sum_blocks(int n, const Halves<VECTOR>* x, float* totals) {
    float sum = 0;
#pragma unroll UNROLL
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n / VECTOR; i += gridDim.x * BLOCK) {
        const Halves<VECTOR> loaded = x[i];
        for (const float v : loaded.values)
            sum += coefficients[0] + v * (coefficients[1] + v * coefficients[2]);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) totals[blockIdx.x] = sum;
}

__global__ void sum_totals(int count, const float* totals, float* result) {
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) sum += totals[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *result = sum;
}
