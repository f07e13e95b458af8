// cpu.py with one team of threads for each image of ROWS x COLUMNS.

#include "../correlation/transform.cuh"
#include "../correlation/peaks.cuh"

constexpr int SEARCHED_ROWS = ROWS / 2 * 2 + 1, SEARCHED_COLUMNS = COLUMNS / 2 * 2 + 1;
constexpr int MAP_ROWS = SEARCHED_ROWS + 2, MAP_COLUMNS = SEARCHED_COLUMNS + 2;
constexpr int TOTALS_STRIDE = COLUMNS + 1;
constexpr int SURFACE_COLUMNS = 2 * COLUMNS - 1, SURFACE_SIZE = (2 * ROWS - 1) * SURFACE_COLUMNS;

// Running sums of the pixels (x) and their squares (y). The first row and column stay zero.
__device__ void fill_totals(const Transform& plan, double2* totals) {
    totals += TOTALS_STRIDE + 1;
    const int lane = threadIdx.x % WARP;
    FOR_EACH(i, ROWS * WARP) {  // a warp for each row
        double2 sum = {0, 0};
        for (int row = i / WARP, column = lane; column - lane < COLUMNS; column += WARP) {
            const double value = column < COLUMNS ? plan.pixel(row, column) : 0;
            sum = {sum.x + value, sum.y + value * value};
            for (int step = 1; step < WARP; step *= 2) {
                const double2 left = {__shfl_up_sync(~0u, sum.x, step),
                                      __shfl_up_sync(~0u, sum.y, step)};
                if (lane >= step) sum = {sum.x + left.x, sum.y + left.y};
            }
            if (column < COLUMNS) totals[row * TOTALS_STRIDE + column] = sum;
            sum = {__shfl_sync(~0u, sum.x, WARP - 1), __shfl_sync(~0u, sum.y, WARP - 1)};
            if (lane) sum = {0, 0};
        }
    }
    team_sync();
    FOR_EACH(column, COLUMNS) {
        double2 sum = {0, 0}, *entry = totals + column;
#pragma unroll 8
        for (int row = 0; row < ROWS; row++, entry += TOTALS_STRIDE)
            *entry = sum = {sum.x + entry->x, sum.y + entry->y};
    }
}

__device__ void fill_coefficients(const Transform& plan, const double2* totals, double whole_energy,
                                  const float* means, const float* inverse_norms, float* map) {
    FOR_EACH(i, MAP_ROWS * MAP_COLUMNS) {
        const int row = i / MAP_COLUMNS - 1, column = i % MAP_COLUMNS - 1;
        const int lag_y = row - ROWS / 2, lag_x = column - COLUMNS / 2;
        const long long area = (long long)(ROWS - abs(lag_y)) * (COLUMNS - abs(lag_x));
        map[i] = UNSEARCHED;
        if (abs(lag_y) > ROWS / 2 || abs(lag_x) > COLUMNS / 2 || 2 * area < ROWS * COLUMNS) continue;
        const double2* top = totals + size_t(max(-lag_y, 0)) * TOTALS_STRIDE;
        const double2* bottom = totals + size_t(ROWS - max(lag_y, 0)) * TOTALS_STRIDE;
        const int left = max(-lag_x, 0), right = COLUMNS - max(lag_x, 0);
        const double total = bottom[right].x - top[right].x - bottom[left].x + top[left].x;
        const double squares = bottom[right].y - top[right].y - bottom[left].y + top[left].y;
        const double energy = squares - total * total / area;
        const int lag = row * SEARCHED_COLUMNS + column;
        const float covariance = plan.lag(lag_y, lag_x) - means[lag] * total;
        const float scale = energy > FLAT_SHARE * whole_energy ? rsqrtf(energy) : 0;
        map[i] = fminf(fmaxf(covariance * inverse_norms[lag] * scale, -1), 1);
    }
}

__device__ float largest_product(const Transform& plan) {
    float best = 0;
#pragma unroll 8
    FOR_EACH(i, HALF * WIDTH) {
        const float2 both = plan.lags(i / WIDTH, i % WIDTH);
        best = fmaxf(best, fmaxf(both.x, both.y));
    }
    return team_max(best);
}

extern "C" __global__ __launch_bounds__(THREADS) void prepare(
        const float* reference, Workspace workspace, float2* spectrum) {
    fill_spectrum<ROWS, COLUMNS>(Transform(workspace), reference, COLUMNS, spectrum);
}

extern "C" __global__ __launch_bounds__(THREADS, LEAST_BLOCKS) void compare(
        const PIXEL* images, float4* out, float* surfaces, Workspace workspace, Limits limits,
        float gain, long long count, double reference_energy, const float2* spectrum,
        const float* means, const float* inverse_norms, double2* totals, float* map) {
    const Transform plan(workspace);
    totals += size_t(blockIdx.y) * (ROWS + 1) * TOTALS_STRIDE;
    map += size_t(blockIdx.y) * MAP_ROWS * MAP_COLUMNS;
    for (size_t n = blockIdx.y; n < count; n += gridDim.y) {
        const PIXEL* image = images + n * ROWS * COLUMNS;
        const double energy = cut_centred<ROWS, COLUMNS>(plan, image, COLUMNS, gain);
        const bool usable = energy > 0 && isfinite(energy) && reference_energy > 0;
        float4 result = {0, NOT_A_NUMBER, NOT_A_NUMBER, float(isfinite(energy) ? FLAT : NOT_FINITE)};
        if (usable) {
            if (SHIFT) fill_totals(plan, totals);
            correlate<ROWS, COLUMNS, WIDTH>(plan, spectrum);
            const double ratio = largest_product(plan) / reference_energy;
            result.x = fmin(ratio, 1 / ratio), result.w = GOOD;
        }
        if (usable && SHIFT) {
            fill_coefficients(plan, totals, energy, means, inverse_norms, map);
            const double overlap = ROWS * COLUMNS / 2.0;
            const Peak peak = read_peak(map, MAP_ROWS, MAP_COLUMNS, overlap, limits, GAUSSIAN);
            result.w = peak.status;
            if (peak.status == GOOD) result.y = COLUMNS / 2 - peak.x, result.z = ROWS / 2 - peak.y;
        }
        if (team_rank() == 0) out[n] = result;
        FOR_EACH(i, SURFACE ? SURFACE_SIZE : 0) {
            const int row = i / SURFACE_COLUMNS, column = i % SURFACE_COLUMNS;
            const float product = plan.lag(ROWS - 1 - row, COLUMNS - 1 - column);
            surfaces[n * SURFACE_SIZE + i] = usable ? product / reference_energy : 0;
        }
    }
}
