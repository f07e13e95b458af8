// The threads that work on one correlation. If it fits on the chip they are one block. If it SPILLS
// into the card's memory they are a row of the grid, whose blocks are all there at once.
// Every thread of a team must call the functions named team_ together.

constexpr int WARP = 32;

struct Meeting {
    unsigned arrived, round;
    double by_block[MOST_TEAM_BLOCKS];
};

__shared__ Meeting* meeting;

__device__ int team_rank() { return (SPILLS ? blockIdx.x * THREADS : 0) + threadIdx.x; }
__device__ int team_size() { return (SPILLS ? gridDim.x : 1) * THREADS; }

#define FOR_EACH(i, count) for (int i = team_rank(); i < (count); i += team_size())

__device__ void team_join(Meeting* meetings) {
    if (SPILLS && threadIdx.x == 0) meeting = meetings + blockIdx.y;
}

__device__ void team_sync() {
    __syncthreads();
    if (!SPILLS || gridDim.x == 1) return;
    if (threadIdx.x == 0) {
        volatile unsigned& round = meeting->round;
        const unsigned before = round;
        __threadfence();
        if (atomicInc(&meeting->arrived, gridDim.x - 1) == gridDim.x - 1) {
            __threadfence();
            round = before + 1;
        }
        while (round == before) {}
        __threadfence();
    }
    __syncthreads();
}

template <class T, class Combine>
__device__ T over_warp(T value, Combine combine) {
    for (int step = WARP / 2; step; step /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

// Also a team_sync. Combining with `neutral` must change nothing.
template <class T, class Combine>
__device__ T team_reduce(T value, T neutral, Combine combine) {
    __shared__ T by_warp[THREADS / WARP];
    value = over_warp(value, combine);
    __syncthreads();
    if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < THREADS / WARP; warp++) value = combine(value, by_warp[warp]);
    if (!SPILLS || gridDim.x == 1) return value;

    if (threadIdx.x == 0) meeting->by_block[blockIdx.x] = value;
    team_sync();
    value = neutral;
    for (int block = threadIdx.x % WARP; block < gridDim.x; block += WARP)
        value = combine(value, T(meeting->by_block[block]));
    team_sync();
    return over_warp(value, combine);
}

template <class T>
__device__ T team_sum(T value) {
    return team_reduce(value, T(0), [](T a, T b) { return a + b; });
}

template <class T>
__device__ T team_max(T value) {
    return team_reduce(value, value, [](T a, T b) { return a > b ? a : b; });
}
