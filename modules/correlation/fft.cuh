// Fourier transforms of a few values in one thread's registers, for lengths of the form 2^a 3^b.

constexpr int MOST_RADIX = 16;

__device__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
__device__ float2 operator*(float2 a, float2 b) {
    return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}
__device__ float2 times_i(float2 a) { return {-a.y, a.x}; }

// exp(2 pi i k / N), by its series, so that the compiler knows the values.
template <int N>
struct Roots {
    float x[N] = {}, y[N] = {};

    __device__ constexpr Roots() {
        for (int k = 0; k < N; k++) {
            double parts[4] = {}, term = 1;
            for (int power = 0; power < 40; term *= 6.283185307179586 * k / N / ++power)
                parts[power % 4] += term;
            x[k] = parts[0] - parts[2], y[k] = parts[1] - parts[3];
        }
    }
};

// values[k] becomes the sum of values[n] exp(2 pi i n k / N).
template <int N>
__device__ __forceinline__ void fourier(float2 (&values)[N]) {
    if constexpr (N > 1) {
        constexpr int PARTS = N % 2 ? 3 : 2, EACH = N / PARTS;
        constexpr Roots<N> roots;
        float2 parts[PARTS][EACH];
#pragma unroll
        for (int n = 0; n < N; n++) parts[n % PARTS][n / PARTS] = values[n];
#pragma unroll
        for (int part = 0; part < PARTS; part++) fourier(parts[part]);
#pragma unroll
        for (int k = 0; k < EACH; k++) {
            const auto turned = [&](int part) {
                const float2 value = parts[part][k], root = {roots.x[part * k], roots.y[part * k]};
                return k == 0 ? value : 4 * part * k == N ? times_i(value) : value * root;
            };
            const float2 a = parts[0][k], b = turned(1);
            if constexpr (PARTS == 2) {
                values[k] = a + b, values[k + EACH] = a - b;
            } else {
                const float2 c = turned(2), middle = a - (b + c) * 0.5f;
                const float2 side = times_i(b - c) * roots.y[EACH];
                values[k] = a + (b + c);
                values[k + EACH] = middle + side, values[k + 2 * EACH] = middle - side;
            }
        }
    }
}

__device__ constexpr int passes_for(int length) {
    int radix = MOST_RADIX;
    while (length % radix) radix--;
    return length == 1 ? 0 : 1 + passes_for(length / radix);
}

// Of the first pass: the fewest passes, and those as even as can be, which keeps most threads busy.
__device__ constexpr int radix_for(int length) {
    const int passes = passes_for(length);
    int best = 1;
    for (int radix = MOST_RADIX; radix > 1; radix--) {
        long long reach = 1;
        for (int pass = 0; pass < passes; pass++) reach *= radix;
        const bool fits = length % radix == 0 && passes_for(length / radix) < passes;
        if (fits && (best == 1 || reach >= length)) best = radix;
    }
    return best;
}
