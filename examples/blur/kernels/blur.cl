// Each pixel becomes a weighted sum of itself and its neighbours in the row, times a gain.
// The image has one more column on either side than the result.
__kernel void blur(const int width, const float gain, __constant float* weights,
                   const __global float* image, __global float* blurred) {
    const int x = get_global_id(0);
    for (int step = 0; step < ROWS; step++) {
        const int y = get_global_id(1) * ROWS + step;
        const __global float* left = image + y * (width + 2) + x;
        blurred[y * width + x] =
            gain * (weights[0] * left[0] + weights[1] * left[1] + weights[2] * left[2]);
    }
}
