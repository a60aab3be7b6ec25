// C = alpha * A^T B + beta * C, where A is k x m, B is k x n, and all three are row-major.
//
// A work-group makes an MWG x NWG tile of C, going along k a slice at a time. Each of its
// MDIMC x NDIMC work-items keeps its share of the tile in registers. Dimension 0 runs along n, so
// that neighbouring work-items write neighbouring elements of C. In dimension 2 the group has
// KDIMC layers, which each take a part of every slice, and add up their sums at the end.
//
// A number of A or B can be on its way at three points, each of which hides a wait:
//
//   global memory --> `carried` --> `tile` --> `held` --> the multiplication
//                     PREFETCH      BUFFERS    READAHEAD

#define LAYER_ITEMS (MDIMC * NDIMC)
#define ITEMS (LAYER_ITEMS * KDIMC)

// A slice has KWG steps, each of which multiplies KREG rows of A and B.
#define SLICE (KWG * KREG)
#define LAYER_STEPS (KWG / KDIMC)

// A work-item's share of the tile, in numbers.
#define ROWS (MWG / MDIMC)
#define COLUMNS (NWG / NDIMC)

// A tile's sides, and a work-item's share of them, in vectors.
#define TILE_M (MWG / VWM)
#define TILE_N (NWG / VWN)
#define SHARE_M (ROWS / VWM)
#define SHARE_N (COLUMNS / VWN)

// Only unrolled loops keep an array in registers. What cannot fit them is not worth the minutes
// that it would take to compile.
#if ROWS * COLUMNS * KREG <= 512
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#else
#define EACH(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)
#endif

// Where the i-th of a work-item's vectors lies, among `items` that each have `share` of them.
#define PLACE(strided, item, items, i, share) \
    ((strided) ? (item) + (i) * (items) : (item) * (share) + (i))
#define PLACE_M(i) PLACE(STRM, item_m, MDIMC, i, SHARE_M)
#define PLACE_N(j) PLACE(STRN, item_n, NDIMC, j, SHARE_N)

// To stage a slice in local memory, the work-items are laid out `across` to a row.
#define PASSES(across) (SLICE / (ITEMS / across))
#define EACH_CARRIED(side, across, strided, statement)                             \
    EACH(pass, PASSES(across)) EACH(i, side / across) {                            \
        const int depth = item / across + pass * (ITEMS / across);                 \
        const int place = PLACE(strided, item % across, across, i, side / across); \
        statement;                                                                 \
    }

// FETCH brings a slice from global memory, STASH puts it in a tile, and READ is one of its vectors.
#if SA
#define EACH_OF_A(statement) EACH_CARRIED(TILE_M, MDIMA, STRM, statement)
#define READ_A(depth, place) tile_a[turn][depth][place]
#else
#define EACH_OF_A(statement)
#define READ_A(depth, place) LOAD(VWM, a + (depth) * m, place)
#endif
#if SB
#define EACH_OF_B(statement) EACH_CARRIED(TILE_N, NDIMB, STRN, statement)
#define READ_B(depth, place) tile_b[turn][depth][place]
#else
#define EACH_OF_B(statement)
#define READ_B(depth, place) LOAD(VWN, b + (depth) * n, place)
#endif
#define FETCH                                                       \
    EACH_OF_A(carried_a[pass][i] = LOAD(VWM, a + depth * m, place)) \
    EACH_OF_B(carried_b[pass][i] = LOAD(VWN, b + depth * n, place))
#define STASH                                                  \
    EACH_OF_A(tile_a[turn][depth][place] = carried_a[pass][i]) \
    EACH_OF_B(tile_b[turn][depth][place] = carried_b[pass][i])
#define ADVANCE a += SLICE * m, b += SLICE * n;

#if PREFETCH && !(SA && SB)
#error "PREFETCH moves on from the slice in global memory, so it needs SA and SB"
#endif

// PREFETCH=1 asks for the next slice after the barrier, and lets the compiler choose the moment.
// PREFETCH=2 asks before it, which binds the compiler only if the memory might be aliased.
#if PREFETCH == 2
#define UNALIASED
#else
#define UNALIASED restrict
#endif

typedef PACK(VWM) pack_m;
typedef PACK(VWN) pack_n;

// What a work-item multiplies in one step.
typedef struct {
    number a[KREG][ROWS], b[KREG][COLUMNS];
} factors;

// The order decides which registers follow each other, and so how often their banks clash.
void accumulate(number sums[ROWS][COLUMNS], const factors* from) {
    const int lines = BYCOLUMN ? COLUMNS : ROWS, length = BYCOLUMN ? ROWS : COLUMNS;
    EACH(depth, KREG) EACH(line, lines) EACH(i, length) {
        const int along = SNAKE && line % 2 ? length - 1 - i : i;
        const int row = BYCOLUMN ? along : line, column = BYCOLUMN ? line : along;
        sums[row][column] =
            multiply_add(from->a[depth][row], from->b[depth][column], sums[row][column]);
    }
}

void hold(factors* held, const factors* fresh) {
    EACH(depth, KREG) {
        EACH(row, ROWS) held->a[depth][row] = fresh->a[depth][row];
        EACH(column, COLUMNS) held->b[depth][column] = fresh->b[depth][column];
    }
}

__kernel __attribute__((reqd_work_group_size(NDIMC, MDIMC, KDIMC)))
void gemm(const int m, const int n, const int k, const number alpha, const number beta,
          const __global stored* UNALIASED a, const __global stored* UNALIASED b,
          __global stored* UNALIASED c) {
    const int item_n = get_local_id(0), item_m = get_local_id(1);
    const int layer = KDIMC > 1 ? get_local_id(2) : 0;
    const uint in_layer = item_m * NDIMC + item_n, item = layer * LAYER_ITEMS + in_layer;
    a += get_group_id(1) * MWG;
    b += get_group_id(0) * NWG;
    c += get_group_id(1) * MWG * n + get_group_id(0) * NWG;

#if SA
    __local VECTOR(VWM) tile_a[BUFFERS][SLICE][TILE_M];
    VECTOR(VWM) carried_a[PASSES(MDIMA)][TILE_M / MDIMA];
#endif
#if SB
    __local VECTOR(VWN) tile_b[BUFFERS][SLICE][TILE_N];
    VECTOR(VWN) carried_b[PASSES(NDIMB)][TILE_N / NDIMB];
#endif

    number sums[ROWS][COLUMNS];
    EACH(row, ROWS) EACH(column, COLUMNS) sums[row][column] = ZERO;
#if READAHEAD
    // The multiplications run a step behind the reads, so the first is of zeros.
    factors held;
    EACH(depth, KREG) {
        EACH(row, ROWS) held.a[depth][row] = ZERO;
        EACH(column, COLUMNS) held.b[depth][column] = ZERO;
    }
#endif

#if PREFETCH
    FETCH
#endif
    int turn = 0;
#pragma unroll 1
    for (int left = k - SLICE; left >= 0; left -= SLICE) {
#if !PREFETCH
        FETCH
#endif
        STASH
#if PREFETCH == 2
        ADVANCE
        if (left) { FETCH }
#endif
#if SA || SB
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
#if PREFETCH == 1
        ADVANCE
        if (left) { FETCH }
#endif

#pragma unroll 1
        for (int done = 0; done < LAYER_STEPS; done += KWI) {
#pragma unroll
            for (int step = 0; step < KWI; step++) {
                const int first = (layer * LAYER_STEPS + done + step) * KREG;
                factors fresh;
                EACH(depth, KREG) {
                    EACH(i, SHARE_M) {
                        const pack_m read = {READ_A(first + depth, PLACE_M(i))};
                        EACH(lane, VWM) fresh.a[depth][i * VWM + lane] = read.at[lane];
                    }
                    EACH(j, SHARE_N) {
                        const pack_n read = {READ_B(first + depth, PLACE_N(j))};
                        EACH(lane, VWN) fresh.b[depth][j * VWN + lane] = read.at[lane];
                    }
                }
#if READAHEAD
                accumulate(sums, &held);
                hold(&held, &fresh);
#else
                accumulate(sums, &fresh);
#endif
            }
        }
#if !PREFETCH
        ADVANCE
#endif

        // The next slice goes into the other tile, or waits until all have finished with this.
#if BUFFERS == 2
        turn ^= 1;
#elif SA || SB
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
#if READAHEAD
    accumulate(sums, &held);
#endif

#if KDIMC > 1
    // The other layers hand their sums to the first, a row at a time.
    __local number handed[KDIMC - 1][COLUMNS][LAYER_ITEMS];
    EACH(row, ROWS) {
        if (layer > 0) {
            EACH(column, COLUMNS) handed[layer - 1][column][in_layer] = sums[row][column];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (layer == 0) {
            EACH(other, KDIMC - 1) EACH(column, COLUMNS) {
                sums[row][column] += handed[other][column][in_layer];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (layer > 0) return;
#endif

    // No load of C can overtake a store to it, so VWM rows are loaded before any is stored.
    EACH(i, SHARE_M) {
        __global stored* lines = c + PLACE_M(i) * VWM * n;
        pack_n result[VWM][SHARE_N];
        EACH(row, VWM) EACH(j, SHARE_N) {
            result[row][j].whole = LOAD(VWN, lines + row * n, PLACE_N(j));
            EACH(lane, VWN) {
                const number sum = sums[i * VWM + row][j * VWN + lane];
                const number scaled = multiply(beta, result[row][j].at[lane]);
                result[row][j].at[lane] = multiply_add(alpha, sum, scaled);
            }
        }
        EACH(row, VWM) EACH(j, SHARE_N) {
            STORE(VWN, lines + row * n, PLACE_N(j), result[row][j].whole);
        }
    }
}
