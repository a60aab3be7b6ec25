// B = alpha * A, on whole tiles of row-major matrices with n columns.
//
// A work-item has COPY_WPT vectors of COPY_VW elements, one under another and a work-group apart.

typedef PACK(COPY_VW) pack;

__kernel __attribute__((reqd_work_group_size(COPY_DIMX, COPY_DIMY, 1)))
void copy(const int n, const number alpha, const __global stored* restrict a,
          __global stored* restrict b) {
    const int place = get_global_id(0);
    const int first_row = get_group_id(1) * COPY_DIMY * COPY_WPT + get_local_id(1);

    pack held[COPY_WPT];
#pragma unroll
    for (int w = 0; w < COPY_WPT; w++) {
        held[w].whole = LOAD(COPY_VW, a + (first_row + w * COPY_DIMY) * n, place);
    }
#pragma unroll
    for (int w = 0; w < COPY_WPT; w++) {
#pragma unroll
        for (int lane = 0; lane < COPY_VW; lane++) {
            held[w].at[lane] = multiply(alpha, held[w].at[lane]);
        }
        STORE(COPY_VW, b + (first_row + w * COPY_DIMY) * n, place, held[w].whole);
    }
}
