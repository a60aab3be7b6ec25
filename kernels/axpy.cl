// y = alpha * x + y.
//
// A work-item has WPT vectors of VW elements, a work-group apart. It loads them all before it
// stores any, so that the loads are in flight together.

typedef PACK(VW) pack;

__kernel __attribute__((reqd_work_group_size(WGS, 1, 1)))
void axpy(const int n, const number alpha, const __global stored* restrict x,
          __global stored* restrict y) {
    const int vectors = n / VW;
    const int first = get_group_id(0) * WGS * WPT + get_local_id(0);

    pack xs[WPT], ys[WPT];
#pragma unroll
    for (int w = 0; w < WPT; w++) {
        const int place = first + w * WGS;
        if (place < vectors) {
            xs[w].whole = LOAD(VW, x, place);
            ys[w].whole = LOAD(VW, y, place);
        }
    }
#pragma unroll
    for (int w = 0; w < WPT; w++) {
        const int place = first + w * WGS;
        if (place < vectors) {
#pragma unroll
            for (int lane = 0; lane < VW; lane++) {
                ys[w].at[lane] = multiply_add(alpha, xs[w].at[lane], ys[w].at[lane]);
            }
            STORE(VW, y, place, ys[w].whole);
        }
    }

    // The elements that fill no vector.
    if (first < n % VW) {
        const int place = vectors * VW + first;
        STORE(1, y, place, multiply_add(alpha, LOAD(1, x, place), LOAD(1, y, place)));
    }
}
