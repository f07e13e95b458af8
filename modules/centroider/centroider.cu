// Each cell's moments, as cpu.py gives them, and its slopes, as slopes.py does.

struct Levels {
    double bias, threshold;
};

// SHARERS threads take a cell's columns in turn.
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

struct Criteria {
    double minflux, minarea, units;
};

struct Layout {
    int per_source, references, swapxy;
};

// In the host's memory.
struct Outputs {
    float *slopes, *flux;
    unsigned char* valid;
    int* spoilt;
};

// With no filter and no noise. A thread takes a cell, and the slopes also stay on the card.
extern "C" __global__ void finish(const float* moments, Criteria criteria, Layout layout,
                                  const unsigned char* allowed, const float* references,
                                  float* shelf, Outputs out) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= CELLS) return;
    const int source = cell / layout.per_source;
    const auto place = [=](int of_source, int axis) {
        return (2 * of_source + axis) * layout.per_source + cell % layout.per_source;
    };
    const float minflux = criteria.minflux, minarea = criteria.minarea, units = criteria.units;
    const float flux = moments[cell], squares = moments[3 * CELLS + cell];
    const float origin[2] = {references[place(source % layout.references, 0)],
                             references[place(source % layout.references, 1)]};
    const bool finite = flux < 1e35f, wide = minarea == 0 || flux * flux >= minarea * squares;
    const bool valid = allowed[cell] && finite && flux > 0 && flux >= minflux && wide &&
                       isfinite(origin[0] + origin[1]);
    for (int axis = 0; axis < 2; axis++) {
        const float moment = moments[(axis == layout.swapxy ? 1 : 2) * CELLS + cell];
        const float slope = valid ? (moment / flux - origin[axis]) * units : 0;
        out.slopes[place(source, axis)] = shelf[place(source, axis)] = slope;
    }
    out.flux[cell] = finite ? flux : 0;
    out.valid[cell] = valid;
    if (allowed[cell] && !finite) *out.spoilt = 1;
}
