// C = alpha * A B + beta * C, where A is m x k, B is k x n, and all three are row-major.
//
// A work-group makes a WGD x WGD tile of C from square tiles of A and B in local memory. Whatever
// lies outside a matrix is staged as zeros and never written, so any size will do. Each of the
// MDIMCD x NDIMCD work-items has runs of VWMD rows and of VWND columns, a work-group apart.

#define ITEMS (MDIMCD * NDIMCD)
#define ROWS (WGD / MDIMCD)
#define COLUMNS (WGD / NDIMCD)

// The largest tile fits only a CPU's local memory, and there unrolling it is slow to compile.
#if WGD <= 64
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#else
#define EACH(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)
#endif

// The row and the column of the tile that a work-item's sums[i][j] belongs to.
#define ROW(i) (((i) / VWMD * MDIMCD + item_m) * VWMD + (i) % VWMD)
#define COLUMN(j) (((j) / VWND * NDIMCD + item_n) * VWND + (j) % VWND)

// Run `statement` for each `value` of the tile whose corner is at (top, left) in a matrix, with
// the work-items laid out `across` to a row. Vectors are aligned, and none straddles the edge,
// only if their width divides the matrix's.
#define STAGE(matrix, height, pitch, top, left, across, width, statement)             \
    EACH(pass, WGD / (ITEMS / across)) EACH(i, WGD / width / across) {                \
        const int y = item / across + pass * (ITEMS / across);                        \
        const int first = (item % across + i * across) * width;                       \
        const int inside = top + y < height ? pitch - left - first : 0;               \
        const int start = inside > 0 ? (top + y) * pitch + left + first : 0;          \
        PACK(width) read;                                                             \
        if (pitch % width == 0 && inside > 0) {                                       \
            read.whole = LOAD(width, matrix + start, 0);                              \
        } else {                                                                      \
            EACH(lane, width) {                                                       \
                read.at[lane] = lane < inside ? LOAD(1, matrix, start + lane) : ZERO; \
            }                                                                         \
        }                                                                             \
        EACH(lane, width) {                                                           \
            const int x = first + lane;                                               \
            const number value = read.at[lane];                                       \
            statement;                                                                \
        }                                                                             \
    }

__kernel __attribute__((reqd_work_group_size(NDIMCD, MDIMCD, 1)))
void gemm_direct(const int m, const int n, const int k, const number alpha, const number beta,
                 const __global stored* restrict a, const __global stored* restrict b,
                 __global stored* restrict c) {
    const int item_n = get_local_id(0), item_m = get_local_id(1);
    const int item = item_m * NDIMCD + item_n;
    // Groups are counted in one dimension, since some devices allow few in the second.
    const int tiles_a_row = (n + WGD - 1) / WGD, group = get_group_id(0);
    const int top = group / tiles_a_row * WGD, left = group % tiles_a_row * WGD;

    // Both are indexed by depth first, so A is transposed on its way in.
    __local number tile_a[WGD][WGD + PADA], tile_b[WGD][WGD + PADB];

    number sums[ROWS][COLUMNS];
    EACH(i, ROWS) EACH(j, COLUMNS) sums[i][j] = ZERO;

    for (int done = 0; done < k; done += WGD) {
        STAGE(a, m, k, top, done, MDIMAD, VWMD, tile_a[x][y] = value)
        STAGE(b, k, n, done, left, NDIMBD, VWND, tile_b[y][x] = value)
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
        for (int depth = 0; depth < WGD; depth += KWID) {
            EACH(step, KWID) {
                number from_a[ROWS], from_b[COLUMNS];
                EACH(i, ROWS) from_a[i] = tile_a[depth + step][ROW(i)];
                EACH(j, COLUMNS) from_b[j] = tile_b[depth + step][COLUMN(j)];
                EACH(i, ROWS) EACH(j, COLUMNS) {
                    sums[i][j] = multiply_add(from_a[i], from_b[j], sums[i][j]);
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    EACH(i, ROWS) EACH(j, COLUMNS) {
        const int row = top + ROW(i), column = left + COLUMN(j);
        if (row < m && column < n) {
            const number scaled = multiply(beta, LOAD(1, c, row * n + column));
            STORE(1, c, row * n + column, multiply_add(alpha, sums[i][j], scaled));
        }
    }
}
