// C = alpha * op(A) op(B) + beta * C at any size, where C is m x n and all three are row-major.
//
// The inner loop is that of gemm.cl with READAHEAD. Around it, nothing needs whole tiles:
//
// - A tile that would pass the edge of C is moved back inside, and stores only what is its own.
// - The last slice of k, which may be short, is loaded first, so the loop has no guards.
// - The tiles from number `whole` on are split along k among several work-groups, to fill the
//   device. Each leaves its sums in `partial`, and `matmul_sum` adds them up in a fixed order.
//
// For X in A and B, the launch defines:
//
//   X_ALONG_K  Its rows run along k, so it is transposed on its way into local memory.
//   X_WIDTH    The width of its loads: VW if that divides its rows' length, and otherwise 1.
//   X_EDGE     MOVED as above; PADDED if it is a copy with whole tiles; SHORT if under one tile.

#define MOVED 0
#define PADDED 1
#define SHORT 2

#define LAYER_ITEMS (MDIMC * NDIMC)
#define ITEMS (LAYER_ITEMS * KDIMC)
#define LAYER_STEPS (KWG / KDIMC)
#define SUM_ITEMS 64

// A work-item's share of the tile, in numbers and in vectors, which are a work-group apart.
#define ROWS (MWG / MDIMC)
#define COLUMNS (NWG / NDIMC)
#define SHARE_M (ROWS / VW)
#define SHARE_N (COLUMNS / VW)

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

// A slice of X has LINES rows in global memory, of LENGTH loads each. To load it, the work-items
// are laid out ACROSS by DOWN, so that neighbours read whole sectors and write different banks.
#define A_SIDE MWG
#define B_SIDE NWG
#define LINES(X) (X##_ALONG_K ? X##_SIDE : KWG)
#define LENGTH(X) ((X##_ALONG_K ? KWG : X##_SIDE) / X##_WIDTH)
#define RUN(X) (X##_ALONG_K ? (X##_WIDTH > 1 ? 4 : 8) : 32 / X##_WIDTH)
#define ACROSS(X) LESSER(LESSER(LENGTH(X), ITEMS), GREATER(RUN(X), ITEMS / LINES(X)))
#define DOWN(X) LESSER(LINES(X), ITEMS / ACROSS(X))

// For each of this work-item's loads: it starts `depth` into the slice, and `place` into the tile.
#define EACH_LOAD(X, statement)                                                 \
    if (ACROSS(X) * DOWN(X) == ITEMS || item < ACROSS(X) * DOWN(X)) {           \
        EACH(pass, LINES(X) / DOWN(X)) EACH(i, LENGTH(X) / ACROSS(X)) {         \
            const int line = (int)(item / ACROSS(X)) + pass * DOWN(X);          \
            const int x = ((int)(item % ACROSS(X)) + i * ACROSS(X)) * X##_WIDTH; \
            const int depth = X##_ALONG_K ? x : line;                           \
            const int place = X##_ALONG_K ? line : x;                           \
            statement;                                                          \
        }                                                                       \
    }

#define OFFSET(X, depth, place) \
    (X##_ALONG_K ? (place) * X##_pitch + (depth) : (depth) * X##_pitch + (place))
#define INSIDE(X, place) \
    (X##_EDGE == SHORT ? min(place, X##_extent - (X##_ALONG_K ? 1 : X##_WIDTH)) : place)

// FETCH brings the slice at `start` into registers, with zeros where it is not `valid`.
#define FETCH(X, start, valid)                                                             \
    EACH_LOAD(X,                                                                           \
        EACH(lane, X##_WIDTH) X##_carried[pass][i].at[lane] = ZERO;                        \
        if (valid) {                                                                       \
            X##_carried[pass][i].whole =                                                   \
                LOAD(X##_WIDTH, X + OFFSET(X, start + depth, INSIDE(X, place)), 0);        \
        })
#define FETCH_NEXT              \
    if (left) {                 \
        FETCH(A, 0, 1)          \
        FETCH(B, 0, 1)          \
        A += OFFSET(A, KWG, 0); \
        B += OFFSET(B, KWG, 0); \
    }

// STASH puts it in local memory, which is indexed by depth first.
#define STASH(X)                                                                           \
    EACH_LOAD(X,                                                                           \
        if (X##_ALONG_K || X##_WIDTH < VW) {                                               \
            EACH(lane, X##_WIDTH) {                                                        \
                ((__local number*)X##_tile[turn][depth + lane])[place] =                   \
                    X##_carried[pass][i].at[lane];                                         \
            }                                                                              \
        } else {                                                                           \
            pack moved;                                                                    \
            EACH(lane, X##_WIDTH) moved.at[lane] = X##_carried[pass][i].at[lane];          \
            X##_tile[turn][depth][place / VW] = moved.whole;                               \
        })

// PREFETCH=1 asks for the next slice after the barrier, and lets the compiler choose the moment.
// PREFETCH=2 asks before it, which binds the compiler only if the memory might be aliased.
#if PREFETCH == 2
#define UNALIASED
#else
#define UNALIASED restrict
#endif

typedef PACK(VW) pack;

// A tile starts at (top, left) in C, and stores what lies from (first_row, first_column) on.
typedef struct {
    int m, n, top, left, first_row, first_column;
} window;

window window_of(const int m, const int n, const int tile) {
    const int across = (n + NWG - 1) / NWG;
    const int row = tile / across * MWG, column = tile % across * NWG;
    const window found = {m, n, A_EDGE == MOVED ? min(row, m - MWG) : row,
                          B_EDGE == MOVED ? min(column, n - NWG) : column, row, column};
    return found;
}

// For each part of the vector at (y, x) in the tile that is stored, with its `index` in C.
#define EACH_OWN(statement)                                                                \
    EACH(part, VW / C_WIDTH) {                                                             \
        const int row = w.top + y, column = w.left + x + part * C_WIDTH;                   \
        if (row >= w.first_row && row < w.m && column >= w.first_column && column < w.n) { \
            const int index = row * w.n + column;                                          \
            PACK(C_WIDTH) piece;                                                           \
            statement;                                                                     \
        }                                                                                  \
    }

// As in BLAS, C is not read if beta is 0, so a NaN in it does no harm.
pack read_c(const __global stored* c, const window w, const int y, const int x, const number beta) {
    pack old;
    EACH(lane, VW) old.at[lane] = ZERO;
#if PRECISION == 3232 || PRECISION == 6464
    if (beta.x == 0 && beta.y == 0) return old;
#else
    if (beta == 0) return old;
#endif
    EACH_OWN(piece.whole = LOAD(C_WIDTH, c + index, 0);
             EACH(lane, C_WIDTH) old.at[part + lane] = piece.at[lane])
    return old;
}

void write_c(__global stored* c, const window w, const int y, const int x, const number alpha,
             const pack sum, const number beta, const pack old) {
    EACH_OWN(
        EACH(lane, C_WIDTH) {
            const number kept = multiply(beta, old.at[part + lane]);
            piece.at[lane] = multiply_add(alpha, sum.at[part + lane], kept);
        }
        STORE(C_WIDTH, c + index, 0, piece.whole))
}

// The order decides which registers follow each other, and so how often their banks clash.
void accumulate(number sums[ROWS][COLUMNS], const number* from_a, const number* from_b) {
    const int lines = BYCOLUMN ? COLUMNS : ROWS, length = BYCOLUMN ? ROWS : COLUMNS;
    EACH(line, lines) EACH(i, length) {
        const int along = SNAKE && line % 2 ? length - 1 - i : i;
        const int row = BYCOLUMN ? along : line, column = BYCOLUMN ? line : along;
        sums[row][column] = multiply_add(from_a[row], from_b[column], sums[row][column]);
    }
}

pack vector_of(const number* row, const int j) {
    pack gathered;
    EACH(lane, VW) gathered.at[lane] = row[j * VW + lane];
    return gathered;
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void matmul(const int m, const int n, const int k, const int A_pitch, const int B_pitch,
            const int whole, const int split, const int part_depth, const number alpha,
            const number beta, const __global stored* UNALIASED A,
            const __global stored* UNALIASED B, __global stored* UNALIASED c,
            __global number* UNALIASED partial) {
    // Each four work-items form a square, so that pairs of them read the same local memory.
    const uint item = get_local_id(0), in_layer = item % LAYER_ITEMS;
    const int layer = KDIMC > 1 ? item / LAYER_ITEMS : 0;
    const int item_m = in_layer / (2 * NDIMC) * 2 + in_layer % 2, item_n = in_layer / 2 % NDIMC;

    const int group = get_group_id(0), piece = group - whole;
    const window w = window_of(m, n, piece < 0 ? group : whole + piece % split);
    const int begin = piece < 0 ? 0 : piece / split * part_depth;
    const int depths = piece < 0 ? k : min(part_depth, k - begin);
    const int A_extent = m, B_extent = n, last = (depths - 1) / KWG * KWG;
    A += OFFSET(A, begin, w.top);
    B += OFFSET(B, begin, w.left);

    // A spare vector in each row spreads a transposing store over the banks.
    __local VECTOR(VW) A_tile[BUFFERS][KWG][MWG / VW + A_ALONG_K];
    __local VECTOR(VW) B_tile[BUFFERS][KWG][NWG / VW + B_ALONG_K];
    PACK(A_WIDTH) A_carried[LINES(A) / DOWN(A)][LENGTH(A) / ACROSS(A)];
    PACK(B_WIDTH) B_carried[LINES(B) / DOWN(B)][LENGTH(B) / ACROSS(B)];
    FETCH(A, last, last + depth < depths)
    FETCH(B, last, last + depth < depths)

    // The multiplications run a step behind the reads, so the first is of zeros.
    number sums[ROWS][COLUMNS], held_a[ROWS], held_b[COLUMNS];
    EACH(row, ROWS) EACH(column, COLUMNS) sums[row][column] = held_a[row] = held_b[column] = ZERO;

    int turn = 0;
#pragma unroll 1
    for (int left = last; left >= 0; left -= KWG) {
        STASH(A)
        STASH(B)
#if PREFETCH == 2
        FETCH_NEXT
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
#if PREFETCH == 1
        FETCH_NEXT
#endif
        EACH(step, LAYER_STEPS) {
            const int depth = layer * LAYER_STEPS + step;
            pack fresh_a[SHARE_M], fresh_b[SHARE_N];
            EACH(i, SHARE_M) fresh_a[i].whole = A_tile[turn][depth][item_m + i * MDIMC];
            EACH(j, SHARE_N) fresh_b[j].whole = B_tile[turn][depth][item_n + j * NDIMC];
            accumulate(sums, held_a, held_b);
            EACH(row, ROWS) held_a[row] = fresh_a[row / VW].at[row % VW];
            EACH(column, COLUMNS) held_b[column] = fresh_b[column / VW].at[column % VW];
        }
#if BUFFERS == 2
        turn ^= 1;
#else
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
    accumulate(sums, held_a, held_b);

#if KDIMC > 1
    // The other layers hand their sums to the first, a row at a time.
    __local VECTOR(VW) handed[KDIMC - 1][SHARE_N][LAYER_ITEMS];
    EACH(row, ROWS) {
        if (layer > 0) {
            EACH(j, SHARE_N) handed[layer - 1][j][in_layer] = vector_of(sums[row], j).whole;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (layer == 0) {
            EACH(other, KDIMC - 1) EACH(j, SHARE_N) {
                const pack more = {handed[other][j][in_layer]};
                EACH(lane, VW) sums[row][j * VW + lane] += more.at[lane];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (layer > 0) return;
#endif

#define Y(row) (((row) / VW * MDIMC + item_m) * VW + (row) % VW)
#define X(j) (((j) * NDIMC + item_n) * VW)
    if (piece >= 0) {
        __global VECTOR(VW)* mine = (__global VECTOR(VW)*)(partial + piece * MWG * NWG);
        EACH(row, ROWS) EACH(j, SHARE_N) {
            mine[Y(row) * (NWG / VW) + j * NDIMC + item_n] = vector_of(sums[row], j).whole;
        }
        return;
    }
    // No load of C can overtake a store to it, so VW rows are loaded before any is stored.
    EACH(i, SHARE_M) {
        pack old[VW][SHARE_N];
        EACH(row, VW) EACH(j, SHARE_N) old[row][j] = read_c(c, w, Y(i * VW + row), X(j), beta);
        EACH(row, VW) EACH(j, SHARE_N) {
            const pack sum = vector_of(sums[i * VW + row], j);
            write_c(c, w, Y(i * VW + row), X(j), alpha, sum, beta, old[row][j]);
        }
    }
}

// A work-item finishes one vector of one of the `split` tiles.
__kernel __attribute__((reqd_work_group_size(SUM_ITEMS, 1, 1)))
void matmul_sum(const int m, const int n, const int whole, const int split, const int parts,
                const number alpha, const number beta, const __global number* restrict partial,
                __global stored* restrict c) {
    const int vector = get_global_id(0), in_tile = MWG * NWG / VW;
    const window w = window_of(m, n, whole + vector / in_tile);
    const int y = vector % in_tile / (NWG / VW), x = vector % (NWG / VW) * VW;

    pack sum;
    EACH(lane, VW) sum.at[lane] = ZERO;
#pragma unroll 8
    for (int part = 0; part < parts; part++) {
        const pack more = {((const __global VECTOR(VW)*)partial)[part * split * in_tile + vector]};
        EACH(lane, VW) sum.at[lane] += more.at[lane];
    }
    write_c(c, w, y, x, alpha, sum, beta, read_c(c, w, y, x, beta));
}
