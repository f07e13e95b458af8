// Each cell's moments, as cpu.py gives them. SHARERS threads take a cell's columns in turn.

struct Levels {
    double bias, threshold;
};

extern "C" __global__ void measure(const PIXEL* frames, float* moments, Levels levels, int frame_count,
                                   const long long* corners, const float* dark, const float* flat) {
    const int cell = (blockIdx.x * blockDim.x + threadIdx.x) / SHARERS;
    const long long band = cell < CELLS ? corners[cell / PER_BAND] : -1;
    const float bias = levels.bias, threshold = levels.threshold;
    for (size_t n = blockIdx.y; n < frame_count; n += gridDim.y) {
        const PIXEL* frame = frames + n * ROWS * COLUMNS;
        float sums[4] = {};
        for (int column = threadIdx.x % SHARERS; band >= 0 && column < SIDE; column += SHARERS) {
            float flux = 0;
#pragma unroll 16
            for (int row = 0; row < SIDE; row++) {
                const long long at = band + (long long)row * COLUMNS + cell % PER_BAND * SIDE + column;
                float value = float(frame[at]) - bias;
                if (HAS_DARK) value -= dark[at];
                if (HAS_FLAT) value *= flat[at];
                value -= threshold;
                const float weight = value < 0 ? 0 : value;  // not fmaxf, which would drop a NaN
                flux += weight, sums[2] += weight * row, sums[3] += weight * weight;
            }
            sums[0] += flux, sums[1] += flux * column;
        }
        for (int k = 0; k < 4; k++) {
            for (int step = SHARERS / 2; step; step /= 2)
                sums[k] += __shfl_xor_sync(~0u, sums[k], step);
            if (cell < CELLS && threadIdx.x % SHARERS == 0)
                moments[(n * 4 + k) * CELLS + cell] = sums[k];
        }
    }
}
