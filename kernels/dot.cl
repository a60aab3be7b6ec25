// The sum of x[i] * y[i], with nothing conjugated.
//
// PARTS work-groups go through the vectors side by side, a work-item taking WPT vectors of VW
// elements at each step, and leave a partial sum each. One work-group then adds those up.

typedef PACK(VW) pack;

// The sum of every work-item's `mine`. Only the first work-item gets it.
number sum_over_group(__local number* sums, const int items, const number mine) {
    const int item = get_local_id(0);
    sums[item] = mine;
    for (int apart = items / 2; apart > 0; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < apart) sums[item] += sums[item + apart];
    }
    return sums[item];
}

__kernel __attribute__((reqd_work_group_size(WGS1, 1, 1)))
void dot_parts(const int n, const __global stored* restrict x, const __global stored* restrict y,
               __global number* restrict parts) {
    __local number sums[WGS1];
    const int vectors = n / VW;
    const int first = get_group_id(0) * WGS1 * WPT + get_local_id(0);

    number sum = ZERO;
    for (int start = first; start < vectors; start += PARTS * WGS1 * WPT) {
        pack xs[WPT], ys[WPT];
#pragma unroll
        for (int w = 0; w < WPT; w++) {
            const int place = start + w * WGS1;
            xs[w].whole = ys[w].whole = (VECTOR(VW))(0);
            if (place < vectors) {
                xs[w].whole = LOAD(VW, x, place);
                ys[w].whole = LOAD(VW, y, place);
            }
        }
#pragma unroll
        for (int i = 0; i < WPT * VW; i++) {
            sum = multiply_add(xs[i / VW].at[i % VW], ys[i / VW].at[i % VW], sum);
        }
    }

    // The elements that fill no vector.
    if (first < n % VW) {
        const int place = vectors * VW + first;
        sum = multiply_add(LOAD(1, x, place), LOAD(1, y, place), sum);
    }

    sum = sum_over_group(sums, WGS1, sum);
    if (get_local_id(0) == 0) parts[get_group_id(0)] = sum;
}

__kernel __attribute__((reqd_work_group_size(WGS2, 1, 1)))
void dot_total(const __global number* restrict parts, __global stored* restrict total) {
    __local number sums[WGS2];
    number sum = ZERO;
#pragma unroll 8
    for (int part = get_local_id(0); part < PARTS; part += WGS2) sum += parts[part];
    sum = sum_over_group(sums, WGS2, sum);
    if (get_local_id(0) == 0) STORE(1, total, 0, sum);
}
