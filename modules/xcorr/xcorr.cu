// cpu.py around cuFFT, with one block for each image of ROWS x COLUMNS.

#include "../correlation/peaks.cuh"

constexpr size_t PADDED_SIZE = size_t(PADDED_ROWS) * PADDED_COLUMNS;
constexpr int SEARCHED_ROWS = ROWS / 2 * 2 + 1, SEARCHED_COLUMNS = COLUMNS / 2 * 2 + 1;
constexpr int MAP_ROWS = SEARCHED_ROWS + 2, MAP_COLUMNS = SEARCHED_COLUMNS + 2;
constexpr int TOTALS_STRIDE = COLUMNS + 1;

// The padding of `padded` is zero, and stays so.
extern "C" __global__ __launch_bounds__(THREADS) void centre(
        const PIXEL* images, float gain, float* padded, double* energies) {
    const PIXEL* image = images + size_t(blockIdx.x) * ROWS * COLUMNS;
    float* patch = padded + blockIdx.x * PADDED_SIZE;
    const double energy = cut_centred(image, COLUMNS, ROWS, COLUMNS, gain, patch, PADDED_COLUMNS);
    if (threadIdx.x == 0) energies[blockIdx.x] = energy;
}

extern "C" __global__ void multiply(const float2* reference, float2* spectra, long long count) {
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float2 a = reference[i % (PADDED_ROWS * (PADDED_COLUMNS / 2 + 1))], b = spectra[i];
    spectra[i] = {a.x * b.x + a.y * b.y, a.y * b.x - a.x * b.y};
}

__device__ float product_at(const float* products, int lag_y, int lag_x) {
    const size_t row = lag_y < 0 ? lag_y + PADDED_ROWS : lag_y;
    return products[row * PADDED_COLUMNS + (lag_x < 0 ? lag_x + PADDED_COLUMNS : lag_x)];
}

// Running sums of the pixels (x) and their squares (y). The first row and column stay zero.
__device__ void fill_totals(const float* patch, double2* totals) {
    for (int column = threadIdx.x; column < COLUMNS; column += THREADS) {
        double2 sum = {0, 0};
        for (size_t row = 0; row < ROWS; row++) {
            const double value = patch[row * PADDED_COLUMNS + column];
            totals[(row + 1) * TOTALS_STRIDE + column + 1] = sum = {sum.x + value, sum.y + value * value};
        }
    }
    __syncthreads();
    for (size_t row = threadIdx.x + 1; row <= ROWS; row += THREADS) {
        double2 sum = {0, 0}, *line = totals + row * TOTALS_STRIDE;
        for (int column = 1; column <= COLUMNS; column++)
            line[column] = sum = {sum.x + line[column].x, sum.y + line[column].y};
    }
    __syncthreads();
}

__device__ void fill_coefficients(const float* products, const double2* totals, double whole_energy,
                                  const float* means, const float* inverse_norms, float* map) {
    for (int i = threadIdx.x; i < MAP_ROWS * MAP_COLUMNS; i += THREADS) {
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
        const float covariance = product_at(products, lag_y, lag_x) - means[lag] * total;
        const float scale = energy > FLAT_SHARE * whole_energy ? rsqrtf(energy) : 0;
        map[i] = fminf(fmaxf(covariance * inverse_norms[lag] * scale, -1), 1);
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void compare(
        const float* padded, const float* products, const double* energies, double reference_energy,
        const float* means, const float* inverse_norms, float minpeak, float margin,
        double2* totals, float* maps, float4* out, float* surfaces) {
    products += blockIdx.x * PADDED_SIZE;
    const double energy = energies[blockIdx.x];
    const bool usable = energy > 0 && isfinite(energy) && reference_energy > 0;
    float4 result = {0, NOT_A_NUMBER, NOT_A_NUMBER, float(isfinite(energy) ? FLAT : NOT_FINITE)};
    if (usable) {
        float best = 0;
        for (size_t i = threadIdx.x; i < PADDED_SIZE; i += THREADS) best = fmaxf(best, products[i]);
        const double ratio = block_max(best) / reference_energy;
        result.x = fmin(ratio, 1 / ratio), result.w = GOOD;
    }
    if (usable && SHIFT) {
        totals += size_t(blockIdx.x) * (ROWS + 1) * TOTALS_STRIDE;
        maps += size_t(blockIdx.x) * MAP_ROWS * MAP_COLUMNS;
        fill_totals(padded + blockIdx.x * PADDED_SIZE, totals);
        fill_coefficients(products, totals, energy, means, inverse_norms, maps);
        const double overlap = ROWS * COLUMNS / 2.0;
        const Peak peak = read_peak(maps, MAP_ROWS, MAP_COLUMNS, overlap, minpeak, margin, GAUSSIAN);
        result.w = peak.status;
        if (peak.status == GOOD) result.y = COLUMNS / 2 - peak.x, result.z = ROWS / 2 - peak.y;
    }
    if (threadIdx.x == 0) out[blockIdx.x] = result;

    constexpr int WIDTH = 2 * COLUMNS - 1, SIZE = (2 * ROWS - 1) * WIDTH;
    for (int i = threadIdx.x; SURFACE && i < SIZE; i += THREADS) {
        const float product = product_at(products, ROWS - 1 - i / WIDTH, COLUMNS - 1 - i % WIDTH);
        surfaces[size_t(blockIdx.x) * SIZE + i] = usable ? product / reference_energy : 0;
    }
}
