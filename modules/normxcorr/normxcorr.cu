// cpu.py, spline.py and refine.py with one team of threads for each point.

#include "../correlation/transform.cuh"
#include "../correlation/peaks.cuh"

constexpr int SIDE = 2 * C + 1, WINDOW = 4 * C + 1, MAP_SIDE = SIDE + 2;
constexpr int PATCH_STRIDE = PATCH_SIDE + 1;  // odd, so that rows and columns both miss no bank
constexpr int TERMS = 8;
constexpr size_t PLANE = size_t(ROWS) * BASE_STRIDE;

struct Found {
    int status;
    float peak;
    double dx, dy;
};

struct Warp {
    double u, xx, xy, v, yx, yy;
};

struct Point {
    int x, y;
    float2 remainder;
    const float *base, *gradients;  // at the point
    const float2* spectrum;
    const float* inverse_norms;
    const double* fit;
};

__device__ bool holds_template(int x, int y) {
    return C <= x && x < COLUMNS - C && C <= y && y < ROWS - C;
}

__device__ void fill_map(const Transform& plan, const float* inverse_norms, float scale, float* map) {
#pragma unroll 4
    FOR_EACH(i, MAP_SIDE * MAP_SIDE) {
        const unsigned top = i / MAP_SIDE - 1, left = i % MAP_SIDE - 1;
        float value = UNSEARCHED;
        if (top < SIDE && left < SIDE) {
            value = plan.lags(top, left).x * __ldg(inverse_norms + top * NORM_STRIDE + left) * scale;
            value = fminf(fmaxf(value, -1), 1);
        }
        map[i] = value;
    }
}

__device__ int mirrored(int index, int length) {
    index = abs(index);
    return max(min(index, 2 * (length - 1) - index), 0);
}

__device__ void filter_lines(float* patch, int between_lines, int step) {
    constexpr float Z = POLE;
    team_sync();
    FOR_EACH(index, PATCH_SIDE) {
        float* line = patch + index * between_lines;
        float value = line[0] *= 1 / (1 - Z);
        for (int i = 1; i < PATCH_SIDE; i++) value = line[i * step] += Z * value;
        value = line[(PATCH_SIDE - 1) * step] *= Z / (Z - 1);
        for (int i = PATCH_SIDE - 2; i >= 0; i--) value = line[i * step] = Z * (value - line[i * step]);
    }
}

__device__ void fill_coefficients(const PIXEL* image, int x, int y, float gain, float* patch) {
    const float pivot = image[size_t(y) * COLUMNS + x];
    team_sync();
    FOR_EACH(i, PATCH_SIDE * PATCH_SIDE) {
        const int row = i / PATCH_SIDE, column = i % PATCH_SIDE;
        const size_t source = size_t(mirrored(y - PATCH_SIDE / 2 + row, ROWS)) * COLUMNS;
        const float value = image[source + mirrored(x - PATCH_SIDE / 2 + column, COLUMNS)];
        patch[row * PATCH_STRIDE + column] = (value - pivot) * gain;
    }
    filter_lines(patch, 1, PATCH_STRIDE);
    filter_lines(patch, PATCH_STRIDE, 1);
    team_sync();
}

// Six times the spline's sum over the four values around t, which is from 0 to 1.
__device__ float blend(float t, float a, float b, float c, float d) {
    const float s = 1 - t, before = s * s * s, after = t * t * t;
    return before * a + (4 - 6 * t * t + 3 * after) * b + (4 - 6 * s * s + 3 * before) * c + after * d;
}

__device__ float sample(const float* patch, float x, float y) {
    const int left = x, top = y;
    float rows[4];
    for (int k = 0; k < 4; k++) {
        const float* at = patch + (top - 1 + k) * PATCH_STRIDE + left;
        rows[k] = blend(x - left, at[-1], at[0], at[1], at[2]);
    }
    return blend(y - top, rows[0], rows[1], rows[2], rows[3]);
}

__device__ Warp step_from(const Point& point, const float* patch, const Warp& warp) {
    const float u = PATCH_SIDE / 2 + warp.u, xx = warp.xx, xy = warp.xy;
    const float v = PATCH_SIDE / 2 + warp.v, yx = warp.yx, yy = warp.yy;
    float sums[TERMS] = {};
    FOR_EACH(i, SIDE * SIDE) {
        const int x = i % SIDE - C, y = i / SIDE - C, at = y * BASE_STRIDE + x;
        const float g = sample(patch, u + xx * x + xy * y, v + yx * x + yy * y);
        const float along_x = g * point.gradients[at], along_y = g * point.gradients[PLANE + at];
        const float terms[TERMS] = {g, g * (point.base[at] - point.base[0]), along_x, along_x * x,
                                    along_x * y, along_y, along_y * x, along_y * y};
        for (int k = 0; k < TERMS; k++) sums[k] += terms[k];
    }
    double fitted[TERMS] = {};
    for (int k = 0; k < TERMS; k++) {
        const double projection = team_sum(sums[k]);
        for (int term = 1; term < TERMS; term++) fitted[term] += point.fit[term * TERMS + k] * projection;
    }
    const double scale = fitted[1] > 0 ? 1 / fitted[1] : NOT_A_NUMBER;
    return {fitted[2] * scale, fitted[3] * scale + 1, fitted[4] * scale,
            fitted[5] * scale, fitted[6] * scale, fitted[7] * scale + 1};
}

__device__ Warp after_undoing(const Warp& warp, const Warp& step) {
    const double scale = 1 / (step.xx * step.yy - step.xy * step.yx);
    const double xx = (warp.xx * step.yy - warp.xy * step.yx) * scale;
    const double xy = (warp.xy * step.xx - warp.xx * step.xy) * scale;
    const double yx = (warp.yx * step.yy - warp.yy * step.yx) * scale;
    const double yy = (warp.yy * step.xx - warp.yx * step.xy) * scale;
    return {warp.u - xx * step.u - xy * step.v, xx, xy, warp.v - yx * step.u - yy * step.v, yx, yy};
}

__device__ bool converge(const Point& point, const float* patch, Warp& warp) {
    constexpr int ROOM = PATCH_SIDE / 2 - 4;
    for (int turn = 0; turn < MOST_TURNS; turn++) {
        if (!(fabs(warp.u) + C * (fabs(warp.xx) + fabs(warp.xy)) <= ROOM &&
              fabs(warp.v) + C * (fabs(warp.yx) + fabs(warp.yy)) <= ROOM))
            break;
        const Warp step = step_from(point, patch, warp);
        warp = after_undoing(warp, step);
        if (fabs(step.u) + C * (fabs(step.xx - 1) + fabs(step.xy)) < TOLERANCE &&
            fabs(step.v) + C * (fabs(step.yx) + fabs(step.yy - 1)) < TOLERANCE)
            return true;
    }
    return false;
}

__device__ Found refine(const Point& point, const PIXEL* image, float gain, Found found, float* patch) {
    const int whole_x = floor(found.dx + 0.5), whole_y = floor(found.dy + 0.5);
    if (!holds_template(point.x + whole_x, point.y + whole_y)) return {OUTSIDE, found.peak};
    fill_coefficients(image, point.x + whole_x, point.y + whole_y, gain, patch);
    if (!isfinite(patch[0])) return {NOT_FINITE, found.peak};
    const Warp guess = {found.dx - whole_x, 1, 0, found.dy - whole_y, 0, 1};
    Warp warp = guess;
    const bool converged = converge(point, patch, warp);
    const double strain = fmax(fabs(warp.xx - 1) + fabs(warp.xy), fabs(warp.yx) + fabs(warp.yy - 1));
    const double strayed = fmax(fabs(warp.u - guess.u), fabs(warp.v - guess.v));
    if (!converged || strayed > FURTHEST + C * strain) return {NOT_CONVERGED, found.peak};
    const float2 off = point.remainder;
    return {GOOD, found.peak, whole_x + warp.u + (warp.xx - 1) * off.x + warp.xy * off.y,
            whole_y + warp.v + warp.yx * off.x + (warp.yy - 1) * off.y};
}

__device__ Found measure(const Transform& plan, const Point& point, const PIXEL* image, float gain,
                         int offset_x, int offset_y, Limits limits) {
    const int x = point.x + offset_x, y = point.y + offset_y;
    if (!holds_template(x, y)) return {OUTSIDE, 0};
    const PIXEL* corner = image + size_t(y - C) * COLUMNS + x - C;
    const double energy = cut_centred<SIDE, SIDE>(plan, corner, COLUMNS, gain);
    if (!(energy > 0 && isfinite(energy))) return {energy == 0 ? FLAT : NOT_FINITE, 0};
    correlate<SIDE, SIDE, SIDE>(plan, point.spectrum);
    float *patch = &plan.at(0, 0).x, *map = &plan.at(HALF, 0).x;
    fill_map(plan, point.inverse_norms, rsqrt(energy), map);
    const double area = FITS_SUBSET ? 1e300 : SIDE * SIDE;
    const Peak peak = read_peak(map, MAP_SIDE, MAP_SIDE, area, limits, PEAK_FIT);
    const Found found = {peak.status, peak.value, offset_x + C - peak.x, offset_y + C - peak.y};
    return found.status == GOOD && FITS_SUBSET ? refine(point, image, gain, found, patch) : found;
}

extern "C" __global__ __launch_bounds__(THREADS) void prepare(
        const float* base, Workspace workspace, float2* spectra, int count, const long long* centres,
        const long long* statuses) {
    const Transform plan(workspace);
    for (size_t n = blockIdx.y; n < count; n += gridDim.y) {
        if (statuses[n] != GOOD) continue;
        const float* corner =
            base + (centres[2 * n + 1] - 2 * C) * BASE_STRIDE + centres[2 * n] - 2 * C;
        fill_spectrum<WINDOW, WINDOW>(plan, corner, BASE_STRIDE, spectra + n * SPECTRUM_SIZE);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, LEAST_BLOCKS) void track_points(
        const PIXEL* image, float4* out, Workspace workspace, Limits limits, float gain, int count,
        const float* base, const long long* centres, const long long* statuses, const float* gradients,
        const float2* remainders, const float* inverse_norms, const double* fits,
        const float2* spectra, long long* offsets) {
    const Transform plan(workspace);
    for (size_t n = blockIdx.y; n < count; n += gridDim.y) {
        const int x = centres[2 * n], y = centres[2 * n + 1];
        const size_t at = size_t(y) * BASE_STRIDE + x;
        const Point point = {x, y, remainders[n], base + at, gradients + at,
                             spectra + n * SPECTRUM_SIZE, inverse_norms + n * SIDE * NORM_STRIDE,
                             fits + n * TERMS * TERMS};
        int offset_x = offsets[2 * n], offset_y = offsets[2 * n + 1];
        Found found = {int(statuses[n]), 0};
        // A second try is at the point itself, to which it may have sprung back.
        for (int attempt = 0; statuses[n] == GOOD; attempt++) {
            const Found tried = measure(plan, point, image, gain, offset_x, offset_y, limits);
            if (attempt == 0 || tried.status == GOOD) found = tried;
            if (found.status == GOOD || (offset_x == 0 && offset_y == 0)) break;
            offset_x = offset_y = 0;
        }
        if (team_rank()) continue;
        if (found.status != GOOD)
            found.dx = found.dy = NOT_A_NUMBER;
        else if (TRACKS)
            offsets[2 * n] = floor(found.dx + 0.5), offsets[2 * n + 1] = floor(found.dy + 0.5);
        out[n] = {float(found.dx), float(found.dy), found.peak, float(found.status)};
    }
}
