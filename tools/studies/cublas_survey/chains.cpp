// CUDA: chains of mma.sync in a given order of k. TYPE is bf16 or f16.
// `terms` is [chains, steps, 16], with -1 for a zero. `sums` is [chains, batch, m, n].
// The grid is (tiles of 16 x 8 in fours, batch, chains), and each warp takes one tile.

typedef long long Size;

extern "C" __global__ void chains(
    const unsigned short* a, const unsigned short* b, float* sums, const int* terms, Size steps,
    Size m, Size n, Size a_batch, Size a_row, Size a_term, Size b_batch, Size b_term, Size b_column
) {
    int group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    Size tile = blockIdx.x * 4LL + threadIdx.x / 32, across = (n + 7) / 8;
    Size row = tile / across * 16 + group, left = tile % across * 8;
    a += blockIdx.y * a_batch;
    b += blockIdx.y * b_batch;
    terms += blockIdx.z * steps * 16 + pair;
    sums += (Size(blockIdx.z) * gridDim.y + blockIdx.y) * m * n;

    auto two = [&](const unsigned short* vector, Size stride, bool exists, int place) {
        unsigned word = 0;
        for (int half = 0; half < 2; half++) {
            int k = terms[place + half];
            if (exists && k >= 0) word |= unsigned(vector[k * stride]) << 16 * half;
        }
        return word;
    };
    auto of_a = [&](Size i, int place) { return two(a + i * a_row, a_term, i < m, place); };
    auto of_b = [&](Size j, int place) { return two(b + j * b_column, b_term, j < n, place); };

    float c[4] = {};
    for (Size step = 0; step < steps; step++, terms += 16) {
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.TYPE.TYPE.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(of_a(row, 0)), "r"(of_a(row + 8, 0)), "r"(of_a(row, 8)), "r"(of_a(row + 8, 8)),
              "r"(of_b(left + group, 0)), "r"(of_b(left + group, 8)));
    }
    for (int place = 0; place < 4; place++) {
        Size i = row + place / 2 * 8, j = left + pair + place % 2;
        if (i < m && j < n) sums[i * n + j] = c[place];
    }
}
