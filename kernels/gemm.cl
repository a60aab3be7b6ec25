// C = alpha * A^T B + beta * C, where A is k x m, B is k x n, and all three are row-major.
//
// A work-group makes an MWG x NWG tile of C, going along k in slices of depth KWG. Each of its
// MDIMC x NDIMC work-items keeps its share of the tile in registers. Dimension 0 runs along n, so
// that neighbouring work-items write neighbouring elements of C.

#define ITEMS (MDIMC * NDIMC)

// A tile's sides, and a work-item's share of them, counted in vectors.
#define TILE_M (MWG / VWM)
#define TILE_N (NWG / VWN)
#define SHARE_M (TILE_M / MDIMC)
#define SHARE_N (TILE_N / NDIMC)

// Where the i-th of a work-item's vectors lies, among `items` that each have `share` of them.
#define PLACE(strided, item, items, i, share) \
    ((strided) ? (item) + (i) * (items) : (item) * (share) + (i))

// Copy a slice to local memory, with the work-items laid out `across` to a row.
#define STAGE(tile, side, across, strided, width, slice, pitch)                              \
    _Pragma("unroll") for (int pass = 0; pass < KWG / (ITEMS / across); pass++) {            \
        const int depth = item / across + pass * (ITEMS / across);                           \
        _Pragma("unroll") for (int i = 0; i < side / across; i++) {                          \
            const int place = PLACE(strided, item % across, across, i, side / across);       \
            tile[depth][place] = LOAD(width, slice + depth * pitch, place);                  \
        }                                                                                    \
    }

typedef PACK(VWM) pack_m;
typedef PACK(VWN) pack_n;

__kernel __attribute__((reqd_work_group_size(NDIMC, MDIMC, 1)))
void gemm(const int m, const int n, const int k, const number alpha, const number beta,
          const __global stored* restrict a, const __global stored* restrict b,
          __global stored* restrict c) {
    const int item_n = get_local_id(0), item_m = get_local_id(1);
    const int item = item_m * NDIMC + item_n;
    a += get_group_id(1) * MWG;
    b += get_group_id(0) * NWG;
    c += get_group_id(1) * MWG * n + get_group_id(0) * NWG;

#if SA
    __local VECTOR(VWM) tile_a[KWG][TILE_M];
#endif
#if SB
    __local VECTOR(VWN) tile_b[KWG][TILE_N];
#endif

    number sums[SHARE_M * VWM][SHARE_N * VWN];
#pragma unroll
    for (int row = 0; row < SHARE_M * VWM; row++) {
#pragma unroll
        for (int column = 0; column < SHARE_N * VWN; column++) sums[row][column] = ZERO;
    }

    for (int done = 0; done < k; done += KWG, a += KWG * m, b += KWG * n) {
#if SA
        STAGE(tile_a, TILE_M, MDIMA, STRM, VWM, a, m)
#endif
#if SB
        STAGE(tile_b, TILE_N, NDIMB, STRN, VWN, b, n)
#endif
#if SA || SB
        barrier(CLK_LOCAL_MEM_FENCE);
#endif

#pragma unroll 1
        for (int outer = 0; outer < KWG; outer += KWI) {
#pragma unroll
            for (int inner = 0; inner < KWI; inner++) {
                const int depth = outer + inner;
                pack_m from_a[SHARE_M];
                pack_n from_b[SHARE_N];
#pragma unroll
                for (int i = 0; i < SHARE_M; i++) {
                    const int place = PLACE(STRM, item_m, MDIMC, i, SHARE_M);
#if SA
                    from_a[i].whole = tile_a[depth][place];
#else
                    from_a[i].whole = LOAD(VWM, a + depth * m, place);
#endif
                }
#pragma unroll
                for (int j = 0; j < SHARE_N; j++) {
                    const int place = PLACE(STRN, item_n, NDIMC, j, SHARE_N);
#if SB
                    from_b[j].whole = tile_b[depth][place];
#else
                    from_b[j].whole = LOAD(VWN, b + depth * n, place);
#endif
                }
#pragma unroll
                for (int row = 0; row < SHARE_M * VWM; row++) {
#pragma unroll
                    for (int column = 0; column < SHARE_N * VWN; column++) {
                        sums[row][column] = multiply_add(from_a[row / VWM].at[row % VWM],
                                                         from_b[column / VWN].at[column % VWN],
                                                         sums[row][column]);
                    }
                }
            }
        }
#if SA || SB
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }

#pragma unroll
    for (int row = 0; row < SHARE_M * VWM; row++) {
        const int tile_row = PLACE(STRM, item_m, MDIMC, row / VWM, SHARE_M) * VWM + row % VWM;
        __global stored* line = c + tile_row * n;
#pragma unroll
        for (int j = 0; j < SHARE_N; j++) {
            const int place = PLACE(STRN, item_n, NDIMC, j, SHARE_N);
            pack_n result;
            result.whole = LOAD(VWN, line, place);
#pragma unroll
            for (int lane = 0; lane < VWN; lane++) {
                const number scaled = multiply(beta, result.at[lane]);
                result.at[lane] = multiply_add(alpha, sums[row][j * VWN + lane], scaled);
            }
            STORE(VWN, line, place, result.whole);
        }
    }
}
