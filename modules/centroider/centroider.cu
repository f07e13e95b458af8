// Each cell's moments, as cpu.py gives them. SHARERS threads take a cell's columns in turn.

extern "C" __global__ void measure(const PIXEL* frames, int frame_pixels, int stride,
                                   const long long* corners, int cells, const float* dark,
                                   const float* flat, float bias, float threshold, float* moments) {
    const int cell = (blockIdx.x * blockDim.x + threadIdx.x) / SHARERS;
    const long long band = cell < cells ? corners[cell / PER_BAND] : -1;
    const PIXEL* frame = frames + size_t(blockIdx.y) * frame_pixels;
    float sums[4] = {};
    for (int column = threadIdx.x % SHARERS; band >= 0 && column < SIDE; column += SHARERS) {
        float flux = 0;
#pragma unroll 8
        for (int row = 0; row < SIDE; row++) {
            const long long at = band + (long long)row * stride + cell % PER_BAND * SIDE + column;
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
        for (int step = SHARERS / 2; step; step /= 2) sums[k] += __shfl_xor_sync(~0u, sums[k], step);
        if (cell < cells && threadIdx.x % SHARERS == 0)
            moments[(size_t(blockIdx.y) * 4 + k) * cells + cell] = sums[k];
    }
}
