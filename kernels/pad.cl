// B = alpha * A, with zeros below and to the right. A is m x n, and B is rows x columns.
//
// A work-item has PAD_WPTY x PAD_WPTX elements of B, a work-group apart.

__kernel __attribute__((reqd_work_group_size(PAD_DIMX, PAD_DIMY, 1)))
void pad(const int m, const int n, const int rows, const int columns, const number alpha,
         const __global stored* restrict a, __global stored* restrict b) {
    const int first_column = get_group_id(0) * PAD_DIMX * PAD_WPTX + get_local_id(0);
    const int first_row = get_group_id(1) * PAD_DIMY * PAD_WPTY + get_local_id(1);

    number held[PAD_WPTY * PAD_WPTX];
#pragma unroll
    for (int w = 0; w < PAD_WPTY * PAD_WPTX; w++) {
        const int row = first_row + w / PAD_WPTX * PAD_DIMY;
        const int column = first_column + w % PAD_WPTX * PAD_DIMX;
        held[w] = row < m && column < n ? LOAD(1, a, row * n + column) : ZERO;
    }
#pragma unroll
    for (int w = 0; w < PAD_WPTY * PAD_WPTX; w++) {
        const int row = first_row + w / PAD_WPTX * PAD_DIMY;
        const int column = first_column + w % PAD_WPTX * PAD_DIMX;
        if (row < rows && column < columns) {
            STORE(1, b, row * columns + column, multiply(alpha, held[w]));
        }
    }
}
