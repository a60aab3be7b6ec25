// The convolution of an image with a FILTER_M x FILTER_N filter, at the m x n places where the
// filter lies wholly inside the image. All are row-major, and VW divides n.
//
// A work-group is WGSX x WGSY. A work-item makes WPTY adjacent rows, and in each WPTX elements, as
// vectors of VW that are a work-group apart. Elements of one vector share their loads; with
// UNROLL, so do the rows.

#define VECTORS (WPTX / VW)
#define TILE_M (WGSY * WPTY)
#define TILE_N (WGSX * WPTX)

// What one vector of the output needs of one row of the image, in vectors.
#define WINDOW ((VW + FILTER_N - 1 + VW - 1) / VW)

// What the work-group needs of the image.
#define STAGED_M (TILE_M + FILTER_M - 1)
#define STAGED_N (TILE_N + (WINDOW - 1) * VW)

typedef PACK(VW) pack;

// Loads past an edge are moved back inside. They reach only outputs that are not stored.
number pixel(const int m, const int n, const __global stored* image, const int y, const int x) {
    const int height = m + FILTER_M - 1, width = n + FILTER_N - 1;
    return LOAD(1, image, min(y, height - 1) * width + min(x, width - 1));
}

__kernel __attribute__((reqd_work_group_size(WGSX, WGSY, 1)))
void conv2d(const int m, const int n, const __global stored* restrict image,
            const __global stored* restrict filter, __global stored* restrict output) {
    const int left = get_group_id(0) * TILE_N, top = get_group_id(1) * TILE_M;
    const int item_x = get_local_id(0), first_row = get_local_id(1) * WPTY;

#if LOCAL
    __local pack staged[STAGED_M][STAGED_N / VW + PAD];
#pragma unroll
    for (int down = 0; down < STAGED_M; down += WGSY) {
#pragma unroll
        for (int across = 0; across < STAGED_N; across += WGSX) {
            // Only the last pass each way needs its check, and the others' loads go out together.
            const int y = down + get_local_id(1), x = across + item_x;
            if ((down + WGSY <= STAGED_M || y < STAGED_M) &&
                (across + WGSX <= STAGED_N || x < STAGED_N)) {
                ((__local number*)staged[y])[x] = pixel(m, n, image, top + y, left + x);
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif

    pack sums[WPTY * VECTORS];
#pragma unroll
    for (int w = 0; w < WPTY * VECTORS; w++) sums[w].whole = (VECTOR(VW))(0);

#if UNROLL
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int down = 0; down < FILTER_M; down++) {
        number weights[FILTER_N];
#pragma unroll
        for (int i = 0; i < FILTER_N; i++) {
            weights[i] = LOAD(1, filter, (FILTER_M - down) * FILTER_N - 1 - i);
        }
#pragma unroll
        for (int w = 0; w < WPTY * VECTORS; w++) {
            const int y = first_row + w / VECTORS + down, place = item_x + w % VECTORS * WGSX;
            pack window[WINDOW];
#if LOCAL
#pragma unroll
            for (int i = 0; i < WINDOW; i++) window[i].whole = staged[y][place + i].whole;
#else
#pragma unroll
            for (int i = 0; i < VW + FILTER_N - 1; i++) {
                window[i / VW].at[i % VW] = pixel(m, n, image, top + y, left + place * VW + i);
            }
#endif
#pragma unroll
            for (int i = 0; i < FILTER_N * VW; i++) {
                const int lane = i % VW, x = i / VW + lane;
                sums[w].at[lane] =
                    multiply_add(weights[i / VW], window[x / VW].at[x % VW], sums[w].at[lane]);
            }
        }
    }

#pragma unroll
    for (int w = 0; w < WPTY * VECTORS; w++) {
        const int row = top + first_row + w / VECTORS;
        const int place = left / VW + item_x + w % VECTORS * WGSX;
        if (row < m && place < n / VW) STORE(VW, output + row * n, place, sums[w].whole);
    }
}
