// y = alpha * A x + beta * y, where A is m x n and row-major, and VW divides n.
//
// The variants number their parameters; here they are WGS, WPT, VW, SPLIT and UNROLL.

typedef PACK(VW) pack;

void update(__global stored* y, const int row, const number alpha, const number sum,
            const number beta) {
    STORE(1, y, row, multiply_add(alpha, sum, multiply(beta, LOAD(1, y, row))));
}

#if !ROTATED

// A team of SPLIT work-items goes along WPT rows, UNROLL vectors a work-item at each step.
__kernel __attribute__((reqd_work_group_size(WGS, 1, 1)))
void gemv(const int m, const int n, const number alpha, const number beta,
          const __global stored* restrict a, const __global stored* restrict x,
          __global stored* restrict y) {
    const int item = get_local_id(0), member = item % SPLIT;
    const int first_row = (get_group_id(0) * (WGS / SPLIT) + item / SPLIT) * WPT;
    const int vectors = n / VW;

    number sums[WPT];
#pragma unroll
    for (int w = 0; w < WPT; w++) sums[w] = ZERO;

#pragma unroll 1
    for (int start = member; start < vectors; start += SPLIT * UNROLL) {
        // Loads past an edge are moved back inside: with no branch, they are in flight together.
        pack from_x[UNROLL], from_a[UNROLL][WPT];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const int place = min(start + u * SPLIT, vectors - 1);
#pragma unroll
            for (int w = 0; w < WPT; w++) {
                from_a[u][w].whole = LOAD(VW, a + min(first_row + w, m - 1) * n, place);
            }
            from_x[u].whole = LOAD(VW, x, place);
            if (start + u * SPLIT >= vectors) from_x[u].whole = (VECTOR(VW))(0);
        }
#pragma unroll
        for (int i = 0; i < UNROLL * VW; i++) {
#pragma unroll
            for (int w = 0; w < WPT; w++) {
                sums[w] = multiply_add(from_a[i / VW][w].at[i % VW], from_x[i / VW].at[i % VW],
                                       sums[w]);
            }
        }
    }

#if SPLIT > 1
    __local number shares[WPT][WGS];
#pragma unroll
    for (int w = 0; w < WPT; w++) shares[w][item] = sums[w];
    for (int apart = SPLIT / 2; apart > 0; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (int w = 0; w < WPT; w++) {
            if (member < apart) shares[w][item] += shares[w][item + apart];
        }
    }
#pragma unroll
    for (int w = 0; w < WPT; w++) sums[w] = shares[w][item];
#endif

#pragma unroll
    for (int w = 0; w < WPT; w++) {
        if (member == 0 && first_row + w < m) update(y, first_row + w, alpha, sums[w], beta);
    }
}

#else

// A work-item has one row. The work-group reads WPT columns at a time along the rows, and
// transposes them into local memory, where each work-item finds its own.
__kernel __attribute__((reqd_work_group_size(WGS, 1, 1)))
void gemv(const int m, const int n, const number alpha, const number beta,
          const __global stored* restrict a, const __global stored* restrict x,
          __global stored* restrict y) {
    __local number tile[WPT][WGS + 1], piece_of_x[WPT];
    const int item = get_local_id(0), first_row = get_group_id(0) * WGS;

    number sum = ZERO;
    for (int done = 0; done < n; done += WPT) {
#pragma unroll
        for (int pass = 0; pass < WPT / VW; pass++) {
            const int place = pass * WGS + item;
            const int row = place / (WPT / VW), column = place % (WPT / VW) * VW;
            pack from_a;
            from_a.whole = (VECTOR(VW))(0);
            if (first_row + row < m && done + column < n) {
                from_a.whole = LOAD(VW, a + (first_row + row) * n + done + column, 0);
            }
#pragma unroll
            for (int lane = 0; lane < VW; lane++) tile[column + lane][row] = from_a.at[lane];
        }
        for (int column = item; column < WPT; column += WGS) {
            piece_of_x[column] = done + column < n ? LOAD(1, x, done + column) : ZERO;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
        for (int column = 0; column < WPT; column++) {
            sum = multiply_add(tile[column][item], piece_of_x[column], sum);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (first_row + item < m) update(y, first_row + item, alpha, sum, beta);
}

#endif
