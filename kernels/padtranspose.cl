// B = alpha * A^T, with zeros below and to the right. A is m x n, and is padded to rows x columns,
// so B is columns x rows.
//
// A work-group of PADTRA_TILE x PADTRA_TILE work-items takes a square tile through local memory.
// Each has PADTRA_WPT x PADTRA_WPT elements, a work-group apart.

#define SIDE (PADTRA_TILE * PADTRA_WPT)

__kernel __attribute__((reqd_work_group_size(PADTRA_TILE, PADTRA_TILE, 1)))
void padtranspose(const int m, const int n, const int rows, const int columns, const number alpha,
                  const __global stored* restrict a, __global stored* restrict b) {
    __local number tile[SIDE][SIDE + PADTRA_PAD];
    const int left = get_group_id(0) * SIDE, top = get_group_id(1) * SIDE;

    for (int i = 0; i < PADTRA_WPT; i++) {
#pragma unroll
        for (int j = 0; j < PADTRA_WPT; j++) {
            const int y = get_local_id(1) + i * PADTRA_TILE, x = get_local_id(0) + j * PADTRA_TILE;
            tile[y][x] = top + y < m && left + x < n ? LOAD(1, a, (top + y) * n + left + x) : ZERO;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = 0; i < PADTRA_WPT; i++) {
#pragma unroll
        for (int j = 0; j < PADTRA_WPT; j++) {
            const int x = get_local_id(1) + i * PADTRA_TILE, y = get_local_id(0) + j * PADTRA_TILE;
            if (top + y < rows && left + x < columns) {
                STORE(1, b, (left + x) * rows + top + y, multiply(alpha, tile[y][x]));
            }
        }
    }
}
