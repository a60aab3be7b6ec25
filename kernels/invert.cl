// The inverses of the BLOCK x BLOCK diagonal blocks of a lower triangular n x n matrix, one under
// another. Past its edge, the matrix goes on as the identity.
//
// Small blocks on the diagonal are inverted by substitution. Then pairs of inverses are merged
// until they are BLOCK wide, by
//
//     | P  0 | -1     |  P^-1          0    |
//     | C  Q |     =  | -Q^-1 C P^-1   Q^-1 |
//
// `known` holds the inverses so far, like the output but not yet rounded to halves. Everywhere,
// a row and a column are those of the whole matrix.

#define SMALL INTERNAL_BLOCK_SIZE
#define AT(row, column) ((row) * BLOCK + (column) % BLOCK)

#if PRECISION == 3232 || PRECISION == 6464
#define ONE ((number)(1, 0))
number reciprocal(const number z) { return (number)(z.x, -z.y) / (z.x * z.x + z.y * z.y); }
#else
#define ONE ((number)(1))
number reciprocal(const number x) { return 1 / x; }
#endif

number element(const int n, const __global stored* a, const int row, const int column) {
    if (row >= n) return row == column ? ONE : ZERO;
    return LOAD(1, a, row * n + column);
}

// A work-group inverts one small block, and a work-item finds one column of the inverse.
__kernel __attribute__((reqd_work_group_size(SMALL, 1, 1)))
void invert_small(const int n, const __global stored* restrict a, __global number* restrict known,
                  __global stored* restrict inverses) {
    __local number block[SMALL][SMALL + LOCALPAD], inverse[SMALL][SMALL + LOCALPAD];
    const int corner = get_group_id(0) * SMALL, column = get_local_id(0);

    for (int row = column; row < SMALL; row++) {
        block[row][column] = element(n, a, corner + row, corner + column);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int row = 0; row < SMALL; row++) {
        number rest = row == column ? ONE : ZERO;
        for (int k = 0; k < row; k++) rest = multiply_add(-block[row][k], inverse[k][column], rest);
        const number found = multiply(rest, reciprocal(block[row][row]));
        inverse[row][column] = known[AT(corner + row, corner + column)] = found;
        STORE(1, inverses, AT(corner + row, corner + column), found);
        for (int right = corner % BLOCK + SMALL + column; right < BLOCK; right += SMALL) {
            STORE(1, inverses, AT(corner + row, right), ZERO);
        }
    }
}

#define SHARE_X (SMALL / TMMWGSX)
#define SHARE_Y (SMALL / TMMWGSY)

// Over the elements of a SMALL x SMALL tile that are this work-item's: the w-th is at (y, x).
#define FOR_MY_SHARE(statement)                                      \
    _Pragma("unroll") for (int w = 0; w < SHARE_Y * SHARE_X; w++) {  \
        const int y = get_local_id(1) + w / SHARE_X * TMMWGSY;       \
        const int x = get_local_id(0) + w % SHARE_X * TMMWGSX;       \
        statement;                                                   \
    }

// Add the product of two tiles, given by their elements at (y, x), to `sums`.
#define ADD_PRODUCT(left_element, right_element)                                  \
    FOR_MY_SHARE(left[y][x] = left_element; right[y][x] = right_element)          \
    barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    _Pragma("unroll 1") for (int k = 0; k < SMALL; k++) {                         \
        FOR_MY_SHARE(sums[w] = multiply_add(left[y][k], right[k][x], sums[w]))    \
    }                                                                             \
    barrier(CLK_LOCAL_MEM_FENCE);

// In the two steps of a merge, P and Q are `size` wide and a work-group makes one tile in C's
// place. Dimension 0 goes through the columns of each pair in turn, and dimension 1 down.
#define BEGIN_MERGE                                                                   \
    __local number left[SMALL][SMALL + LOCALPAD], right[SMALL][SMALL + LOCALPAD];     \
    const int across = get_group_id(0) * SMALL;                                       \
    const int p = across / size * 2 * size, q = p + size;                             \
    const int column = p + across % size, row = q + get_group_id(1) * SMALL;          \
    number sums[SHARE_Y * SHARE_X];                                                   \
    FOR_MY_SHARE(sums[w] = ZERO)

// product = C P^-1, leaving out the tiles of P^-1 that are zero.
__kernel __attribute__((reqd_work_group_size(TMMWGSX, TMMWGSY, 1)))
void merge_right(const int size, const int n, const __global stored* restrict a,
                 const __global number* restrict known, __global number* restrict product) {
    BEGIN_MERGE
    for (int done = column; done < q; done += SMALL) {
        ADD_PRODUCT(element(n, a, row + y, done + x), known[AT(done + y, column + x)])
    }
    FOR_MY_SHARE(product[AT(row + y, column + x)] = sums[w])
}

// -Q^-1 product, likewise.
__kernel __attribute__((reqd_work_group_size(TMMWGSX, TMMWGSY, 1)))
void merge_left(const int size, const __global number* restrict product,
                __global number* restrict known, __global stored* restrict inverses) {
    BEGIN_MERGE
    for (int done = q; done <= row; done += SMALL) {
        ADD_PRODUCT(-known[AT(row + y, done + x)], product[AT(done + y, column + x)])
    }
    FOR_MY_SHARE(known[AT(row + y, column + x)] = sums[w])
    FOR_MY_SHARE(STORE(1, inverses, AT(row + y, column + x), sums[w]))
}
