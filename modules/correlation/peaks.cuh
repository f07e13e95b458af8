// peaks.py for a team of threads: see team.cuh, which must come first.

#define NOT_A_NUMBER __int_as_float(0x7fc00000)

struct Limits {
    double minpeak, margin;
};

struct Peak {
    int status;
    float value;
    double x, y;  // from the first lag
};

// x, y and the mean curvature.
__device__ double3 vertex(const float* at, int stride, bool logarithmic) {
    const auto near = [&](int y, int x) {
        return logarithmic ? logf(at[y * stride + x]) : double(at[y * stride + x]);
    };
    const auto column = [&](int x) { return near(-1, x) + near(0, x) + near(1, x); };
    const auto row = [&](int y) { return near(y, -1) + near(y, 0) + near(y, 1); };
    const double slope_x = (column(1) - column(-1)) / 6, slope_y = (row(1) - row(-1)) / 6;
    const double bend_x = (column(-1) + column(1) - 2 * column(0)) / 3;
    const double bend_y = (row(-1) + row(1) - 2 * row(0)) / 3;
    const double twist = (near(-1, -1) + near(1, 1) - near(-1, 1) - near(1, -1)) / 4;
    const double determinant = bend_x * bend_y - twist * twist;
    const double x = (twist * slope_y - bend_y * slope_x) / determinant;
    const double y = (twist * slope_x - bend_x * slope_y) / determinant;
    if (!(determinant > 0 && bend_x < 0)) return {1e300, 1e300, 0};
    return {x, y, sqrt(determinant) * (logarithmic ? at[0] : 1)};
}

__device__ bool is_shoulder(const float* map, int columns, int row, int column, int top, int left) {
    const float value = map[row * columns + column];
    const int steps = max(abs(row - top), abs(column - left));
    for (int step = 1; step < steps; step++) {
        const double y = top + double(row - top) * step / steps;
        const double x = left + double(column - left) * step / steps;
        const float before = map[int(y) * columns + int(x)];
        if (fmaxf(before, map[int(ceil(y)) * columns + int(ceil(x))]) < value - LEAST_VALLEY) return false;
    }
    return steps <= SHOULDER_REACH || map[top * columns + left] - value >= LEAST_FALL * steps;
}

__device__ bool is_significant(double peak, double curvature, double area) {
    const double grains = area * curvature / (3.141592653589793 * peak);
    const double z = atanh(fmin(peak, BEST_CREDIBLE));
    return grains * z * z >= SIGNIFICANCE * SIGNIFICANCE;
}

// `map` has rows x columns values, of which the outermost are UNSEARCHED.
__device__ Peak read_peak(const float* map, int rows, int columns, double area, Limits limits,
                          int fit) {
    const float minpeak = limits.minpeak, margin = limits.margin;
    team_sync();
    float value = UNSEARCHED;
    int place = 0;
    FOR_EACH(i, rows * columns)
        if (map[i] > value) value = map[i], place = i;
    const float best = team_max(value);
    place = -team_max(value == best ? -place : -rows * columns);
    const int top = place / columns, left = place % columns;
    if (best == 0) return {FLAT, 0};
    if (best < minpeak) return {WEAK, best};
    const float *above = map + place - columns, *below = map + place + columns;
    if (fminf(fminf(above[-1], above[1]), fminf(below[-1], below[1])) == UNSEARCHED)
        return {AT_EDGE, best};

    float lowest = best;
    for (int x = -1; x <= 1; x++) lowest = fminf(fminf(lowest, map[place + x]), fminf(above[x], below[x]));
    const bool logarithmic = fit == GAUSSIAN && lowest > GAUSSIAN_FLOOR * best;
    const double3 fitted = vertex(map + place, columns, logarithmic);
    const double reach = logarithmic ? GAUSSIAN_REACH : 1;
    const bool has_top = fit != NO_FIT && fabs(fitted.x) <= reach && fabs(fitted.y) <= reach;
    if (margin && !(is_significant(best, fitted.z, area) && (has_top || fit == NO_FIT)))
        return {WEAK, best};
    const float bar = best - fminf(margin, fmaxf((MISFIT_RATIO - 1) * (1 - best), LEAST_MARGIN));
    bool has_rival = false;
    FOR_EACH(i, rows * columns) {
        if (map[i] <= bar) continue;
        float around = UNSEARCHED;
        for (int y = -1; y <= 1; y++)
            for (int x = -1; x <= 1; x++) around = fmaxf(around, map[i + y * columns + x]);
        has_rival |= map[i] >= around && !is_shoulder(map, columns, i / columns, i % columns, top, left);
    }
    if (team_max(int(has_rival))) return {WEAK, best};
    return {GOOD, best, left - 1 + (has_top ? fitted.x : 0), top - 1 + (has_top ? fitted.y : 0)};
}
