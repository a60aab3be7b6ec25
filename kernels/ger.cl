// A = alpha * x y^T + A, where A is m x n and row-major, and VW divides n.
//
// A work-group is WGS1 work-items along a row by WGS2 down. Each has WPT x WPT vectors, a
// work-group apart, and loads them all before it stores any.

typedef PACK(VW) pack;

__kernel __attribute__((reqd_work_group_size(WGS1, WGS2, 1)))
void ger(const int m, const int n, const number alpha, const __global stored* restrict x,
         const __global stored* restrict y, __global stored* restrict a) {
    const int vectors = n / VW;
    const int first_place = get_group_id(0) * WGS1 * WPT + get_local_id(0);
    const int first_row = get_group_id(1) * WGS2 * WPT + get_local_id(1);

    // Loads past an edge are moved back inside, except from A, which others are writing.
    number from_x[WPT];
    pack from_y[WPT], from_a[WPT][WPT];
#pragma unroll
    for (int i = 0; i < WPT; i++) {
        const int row = first_row + i * WGS2;
#pragma unroll
        for (int j = 0; j < WPT; j++) {
            const int place = first_place + j * WGS1;
            if (row < m && place < vectors) from_a[i][j].whole = LOAD(VW, a + row * n, place);
        }
        from_x[i] = LOAD(1, x, min(row, m - 1));
        from_y[i].whole = LOAD(VW, y, min(first_place + i * WGS1, vectors - 1));
    }

#pragma unroll
    for (int i = 0; i < WPT; i++) {
        const int row = first_row + i * WGS2;
        const number factor = multiply(alpha, from_x[i]);
#pragma unroll
        for (int j = 0; j < WPT; j++) {
            const int place = first_place + j * WGS1;
            if (row < m && place < vectors) {
                pack result;
#pragma unroll
                for (int lane = 0; lane < VW; lane++) {
                    result.at[lane] =
                        multiply_add(factor, from_y[j].at[lane], from_a[i][j].at[lane]);
                }
                STORE(VW, a + row * n, place, result.whole);
            }
        }
    }
}
