// B = alpha * A^T, on whole tiles, where A is m x n and both are row-major.
//
// A work-group of TRA_DIM x TRA_DIM work-items takes a square tile through local memory, so that
// it both reads and writes along rows. Each has TRA_WPT x TRA_WPT elements, in vectors of TRA_VW.

#define SIDE (TRA_DIM * TRA_WPT)
#define VECTORS (TRA_WPT / TRA_VW)

typedef PACK(TRA_VW) pack;

// The column and row of this work-group's tile. Work-groups go down a band of TRA_BAND tiles
// before they move right, which decides how long the runs are that memory sees in A and in B.
int2 my_tile(const int across, const int down) {
    const int group = get_group_id(0), band = group / across / TRA_BAND;
    const int within = group - band * TRA_BAND * across;
    const int height = min(TRA_BAND, down - band * TRA_BAND);
    const int column = within / height, row = band * TRA_BAND + within % height;
#if TRA_SHUFFLE
    return (int2)((column + row) % across, row);
#else
    return (int2)(column, row);
#endif
}

__kernel __attribute__((reqd_work_group_size(TRA_DIM, TRA_DIM, 1)))
void transpose(const int m, const int n, const number alpha, const __global stored* restrict a,
               __global stored* restrict b) {
    __local number tile[SIDE][SIDE + TRA_PAD];
    const int2 corner = my_tile(n / SIDE, m / SIDE) * SIDE;
    a += corner.y * n + corner.x;
    b += corner.x * m + corner.y;

#pragma unroll
    for (int i = 0; i < TRA_WPT; i++) {
#pragma unroll
        for (int j = 0; j < VECTORS; j++) {
            const int row = get_local_id(1) + i * TRA_DIM, place = get_local_id(0) + j * TRA_DIM;
            pack held;
            held.whole = LOAD(TRA_VW, a + row * n, place);
#pragma unroll
            for (int lane = 0; lane < TRA_VW; lane++) {
                tile[row][place * TRA_VW + lane] = held.at[lane];
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int i = 0; i < TRA_WPT; i++) {
#pragma unroll
        for (int j = 0; j < VECTORS; j++) {
            const int row = get_local_id(1) + i * TRA_DIM, place = get_local_id(0) + j * TRA_DIM;
            pack held;
#pragma unroll
            for (int lane = 0; lane < TRA_VW; lane++) {
                held.at[lane] = multiply(alpha, tile[place * TRA_VW + lane][row]);
            }
            STORE(TRA_VW, b + row * m, place, held.whole);
        }
    }
}
