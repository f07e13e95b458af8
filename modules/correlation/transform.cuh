// transform.py for a team, in place on HALF x WIDTH complex values.
//
// The way back is the way there transposed, with the same roots: it takes the spectrum in the order
// in which that left it, and gives the conjugate of the inverse transform.

#include "team.cuh"
#include "fft.cuh"

// On the chip it is odd, so that neighbouring rows lie in different banks.
constexpr int STRIDE = SPILLS ? WIDTH : WIDTH | 1;
constexpr size_t SPECTRUM_SIZE = size_t(HALF) * WIDTH;

struct Workspace {
    float2* spill;
    Meeting* meetings;
    const float2 *twists, *roots;  // the unit circle in 4 HALF steps, and in WIDTH steps
};

struct Transform {
    float2* values;  // the start of the team's SCRATCH_PAIRS
    const float2 *twists, *roots;

    __device__ Transform(const Workspace& workspace)
        : twists(workspace.twists), roots(workspace.roots) {
        extern __shared__ float2 on_chip[];
        values = SPILLS ? workspace.spill + size_t(blockIdx.y) * SCRATCH_PAIRS : on_chip;
        team_join(workspace.meetings);
    }

    __device__ float2& at(int row, int column) const { return values[row * STRIDE + column]; }

    // Before the transform.
    __device__ float& pixel(int row, int column) const {
        return row < HALF ? at(row, column).x : at(row - HALF, column).y;
    }

    // After it: C at `row` along y, and at `row - HALF`.
    __device__ float2 lags(int row, int column) const { return at(row, column) * __ldg(twists + row); }

    __device__ float lag(int y, int x) const {
        const float2 both = lags(y < 0 ? y + HALF : y, x < 0 ? x + WIDTH : x);
        return y < 0 ? both.y : both.x;
    }
};

// One thread's part in a pass over the runs of SPAN values, down LINES columns or along LINES rows.
template <bool DOWN, int SPAN, int LINES>
struct Butterfly {
    static constexpr int RADIX = radix_for(SPAN), GAP = SPAN / RADIX;
    static constexpr int PER_LINE = (DOWN ? HALF : WIDTH) / RADIX, COUNT = LINES * PER_LINE;
    int line, first;
    float2 values[RADIX];

    template <class Read>
    __device__ Butterfly(int task, Read read) {
        constexpr bool SIDE_BY_SIDE = DOWN || !SPILLS;  // the card's memory is best read along rows
        const int index = SIDE_BY_SIDE ? task / LINES : task % PER_LINE;
        line = SIDE_BY_SIDE ? task % LINES : task / PER_LINE;
        first = index / GAP * SPAN + index % GAP;
#pragma unroll
        for (int k = 0; k < RADIX; k++) values[k] = read(row(k), column(k));
    }

    __device__ int row(int k) const { return DOWN ? first + k * GAP : line; }
    __device__ int column(int k) const { return DOWN ? line : first + k * GAP; }

    __device__ void turn(const Transform& plan) {
        const int step = first % GAP * ((DOWN ? 4 * HALF : WIDTH) / SPAN);
#pragma unroll
        for (int k = 1; GAP > 1 && k < RADIX; k++)
            values[k] = values[k] * __ldg((DOWN ? plan.twists : plan.roots) + k * step);
    }

    __device__ void store(const Transform& plan) const {
#pragma unroll
        for (int k = 0; k < RADIX; k++) plan.at(row(k), column(k)) = values[k];
    }
};

struct AsStored {
    const Transform& plan;
    __device__ float2 operator()(int row, int column) const { return plan.at(row, column); }
};

template <class Pass, bool BACK, class Read>
__device__ __forceinline__ void sweep(const Transform& plan, Read read) {
    FOR_EACH(task, Pass::COUNT) {
        Pass butterfly(task, read);
        if (BACK) butterfly.turn(plan);
        fourier(butterfly.values);
        if (!BACK) butterfly.turn(plan);
        butterfly.store(plan);
    }
    team_sync();
}

template <int SPAN, int COLUMNS_IN, class Read>
__device__ __forceinline__ void down(const Transform& plan, Read read) {
    using Pass = Butterfly<true, SPAN, COLUMNS_IN>;
    sweep<Pass, false>(plan, read);
    if constexpr (Pass::GAP > 1) down<Pass::GAP, COLUMNS_IN>(plan, AsStored{plan});
}

template <int SPAN, int COLUMNS_OUT>
__device__ __forceinline__ void back_up(const Transform& plan) {
    using Pass = Butterfly<true, SPAN, COLUMNS_OUT>;
    if constexpr (Pass::GAP > 1) back_up<Pass::GAP, COLUMNS_OUT>(plan);
    sweep<Pass, true>(plan, AsStored{plan});
}

// `filter(value, index)` gives what becomes of each value of the spectrum, which is never stored.
template <int SPAN, class Read, class Filter>
__device__ __forceinline__ void across_and_back(const Transform& plan, Read read, Filter filter) {
    using Pass = Butterfly<false, SPAN, HALF>;
    if constexpr (Pass::GAP > 1) {
        sweep<Pass, false>(plan, read);
        across_and_back<Pass::GAP>(plan, AsStored{plan}, filter);
        sweep<Pass, true>(plan, AsStored{plan});
    } else {
        FOR_EACH(task, Pass::COUNT) {
            Pass butterfly(task, read);
            fourier(butterfly.values);
#pragma unroll
            for (int k = 0; k < SPAN; k++)
                butterfly.values[k] = filter(butterfly.values[k], k * Pass::COUNT + task);
            fourier(butterfly.values);
            butterfly.store(plan);
        }
        team_sync();
    }
}

// The padding is never written: it is read as zeros.
template <int ROWS_IN, int COLUMNS_IN, class Filter>
__device__ __forceinline__ void filter_patch(const Transform& plan, Filter filter) {
    down<HALF, COLUMNS_IN>(plan, [&](int row, int column) {
        const float2& pair = plan.at(row, column);
        const float2 pixels = {row < ROWS_IN ? pair.x : 0, row + HALF < ROWS_IN ? pair.y : 0};
        return pixels * __ldg(plan.twists + row);
    });
    const auto padded = [&](int row, int column) {
        return column < COLUMNS_IN ? plan.at(row, column) : float2{0, 0};
    };
    across_and_back<WIDTH>(plan, padded, filter);
}

// Fills the plan with a part of the image less its mean, times `gain`; gives its sum of squares.
template <int ROWS_IN, int COLUMNS_IN, class Pixel>
__device__ double cut_centred(const Transform& plan, const Pixel* corner, int stride, float gain) {
    const float pivot = corner[0];
    double total = 0, energy = 0;
    team_sync();
#pragma unroll 8
    FOR_EACH(i, ROWS_IN * COLUMNS_IN) {
        const int row = i / COLUMNS_IN, column = i % COLUMNS_IN;
        const float value = __ldg(corner + size_t(row) * stride + column);
        total += plan.pixel(row, column) = (value - pivot) * gain;
    }
    const float mean = team_sum(total) / (ROWS_IN * COLUMNS_IN);
#pragma unroll 8
    FOR_EACH(i, ROWS_IN * COLUMNS_IN) {
        const float value = plan.pixel(i / COLUMNS_IN, i % COLUMNS_IN) -= mean;
        energy += value * value;
    }
    return team_sum(energy);
}

// Of a part of the reference: conjugated, and with the inverse transform's scale folded in.
template <int ROWS_IN, int COLUMNS_IN>
__device__ void fill_spectrum(const Transform& plan, const float* corner, int stride,
                              float2* spectrum) {
    cut_centred<ROWS_IN, COLUMNS_IN>(plan, corner, stride, 1);
    filter_patch<ROWS_IN, COLUMNS_IN>(plan, [&](float2 value, int index) {
        spectrum[index] = float2{value.x, -value.y} * (1.0f / SPECTRUM_SIZE);
        return float2{0, 0};
    });
}

// Leaves the first COLUMNS_OUT lags along x of the patch that was cut, for `lag` to read.
template <int ROWS_IN, int COLUMNS_IN, int COLUMNS_OUT>
__device__ __forceinline__ void correlate(const Transform& plan, const float2* spectrum) {
    filter_patch<ROWS_IN, COLUMNS_IN>(
        plan, [&](float2 value, int index) { return value * __ldg(spectrum + index); });
    back_up<HALF, COLUMNS_OUT>(plan);
}
