// y = weights x, with x and y in pinned host memory.
//
// A word that has not been written yet holds BLANK, so the data is its own signal: there is no
// flag to fetch first and no fence to wait for. Frames take turns over SLOTS buffers, and a buffer
// is blanked again while the next frame is worked on.
//
// Each block owns ROWS rows. A row is cut into SEGMENTS, and one warp sums one segment: a task.
// The constants come from Tiling in tiling.py.

constexpr unsigned BLANK = 0xffffffffu;
constexpr int WARP = 32;
constexpr int WARPS = THREADS / WARP;
constexpr int TASKS = ROWS * SEGMENTS;
constexpr int TASK_PACKS = LOADS * WARP;  // a pack is 16 bytes of weights
constexpr int QUADS_PER_PACK = HALF ? 2 : 1;  // a quad is four inputs
constexpr int PADDED_QUADS = SEGMENTS * TASK_PACKS * QUADS_PER_PACK;

struct Mailbox {
    unsigned first_frame, stop;
    alignas(64) unsigned gone;
};

__device__ float widen(unsigned short half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

__device__ float dot(float4 w, float4 x, float sum) {
    return fmaf(w.x, x.x, fmaf(w.y, x.y, fmaf(w.z, x.z, fmaf(w.w, x.w, sum))));
}

__device__ float4 as_floats(uint4 bits) {
    return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
            __uint_as_float(bits.w)};
}

__device__ float4 widen(unsigned low, unsigned high) {
    return {widen(low), widen(low >> 16), widen(high), widen(high >> 16)};
}

__device__ __forceinline__ void sum_task(const uint4* packs, const float4* x, int task,
                                         float* partial) {
    const int lane = threadIdx.x % WARP;
    x += (task % SEGMENTS * TASK_PACKS + lane) * QUADS_PER_PACK;
    uint4 loaded[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) loaded[i] = packs[task * TASK_PACKS + i * WARP + lane];
    float sum = 0;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const float4* inputs = x + i * WARP * QUADS_PER_PACK;
        const uint4 pack = loaded[i];
        if (HALF)
            sum = dot(widen(pack.x, pack.y), inputs[0], dot(widen(pack.z, pack.w), inputs[1], sum));
        else
            sum = dot(as_floats(pack), inputs[0], sum);
    }
    for (int step = WARP / 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (lane == 0) partial[task] = sum;
}

// Whole cache lines are written, so the host never merges a part of one.
__device__ void deliver(const float* partial, unsigned* y) {
    __syncthreads();
    for (int row = threadIdx.x; row < ROW_STRIDE; row += THREADS) {
        float sum = 0;
        if (row < ROWS)
            for (int segment = 0; segment < SEGMENTS; segment++)
                sum += partial[row * SEGMENTS + segment];
        volatile unsigned* result = y + blockIdx.x * ROW_STRIDE + row;
        *result = min(__float_as_uint(sum), BLANK - 1);
    }
}

// The graph path: one launch of these two for each frame.

extern "C" __global__ void fetch(const uint4* host_x, uint4* x) {
    const int quad = blockIdx.x * blockDim.x + threadIdx.x;
    if (quad < QUADS) x[quad] = host_x[quad];
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void multiply(
        const uint4* __restrict__ weights, const float4* __restrict__ x, unsigned* host_y) {
    __shared__ float partial[TASKS];
    weights += (size_t)blockIdx.x * TASKS * TASK_PACKS;
    for (int task = threadIdx.x / WARP; task < TASKS; task += WARPS)
        sum_task(weights, x, task, partial);
    deliver(partial, host_y);
}

// The resident path: one launch serves frames until the host says stop or goes quiet.

__device__ uint4 peek(const uint4* from) {
    uint4 quad;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(quad.x), "=r"(quad.y), "=r"(quad.z), "=r"(quad.w) : "l"(from) : "memory");
    return quad;
}

__device__ void poke(uint4* to, uint4 quad) {
    asm volatile("st.volatile.global.v4.u32 [%4], {%0, %1, %2, %3};"
                 :: "r"(quad.x), "r"(quad.y), "r"(quad.z), "r"(quad.w), "l"(to) : "memory");
}

__device__ bool is_written(uint4 quad) {
    return max(max(quad.x, quad.y), max(quad.z, quad.w)) != BLANK;
}

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// False when the kernel is to end. `alive` is on the card, where every block can afford to look.
__device__ bool await(const uint4* from, uint4& quad, volatile Mailbox* mailbox,
                      volatile unsigned* alive) {
    unsigned long long since = 0;
    for (unsigned looks = 1; !is_written(quad = peek(from)); looks++) {
        if (looks % 256) continue;
        if (!*alive) return false;
        if (!since) since = nanoseconds();
        const bool leader = blockIdx.x == 0 && threadIdx.x == 0;
        if (nanoseconds() - since > QUIET_NANOSECONDS || (leader && mailbox->stop)) {
            *alive = 0;
            mailbox->gone = 1;
            return false;
        }
    }
    return true;
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void resident(
        const uint4* __restrict__ weights, const uint4* host_x, uint4* relay, unsigned* host_y,
        volatile Mailbox* mailbox) {
    extern __shared__ uint4 shared[];
    uint4* x = shared;
    uint4* cached = x + PADDED_QUADS;
    float* partial = (float*)(cached + CACHED_TASKS * TASK_PACKS);
    volatile unsigned* alive = (unsigned*)(relay + SLOTS * QUAD_STRIDE);
    const int warp = threadIdx.x / WARP;

    weights += (size_t)blockIdx.x * TASKS * TASK_PACKS;
    for (int i = threadIdx.x; i < CACHED_TASKS * TASK_PACKS; i += THREADS) cached[i] = weights[i];
    for (int i = QUADS + threadIdx.x; i < PADDED_QUADS; i += THREADS) x[i] = {0, 0, 0, 0};
    if (threadIdx.x == 0) partial[0] = __uint_as_float(mailbox->first_frame);
    __syncthreads();

    // x crosses the bus once: the blocks' last warps each relay a piece of it to all the others.
    const int first_relayed = ((WARPS - 1 - warp) * gridDim.x + blockIdx.x) * WARP
                              + threadIdx.x % WARP;
    for (unsigned frame = __float_as_uint(partial[0]);; frame++) {
        const int slot = frame % SLOTS * QUAD_STRIDE;
        bool running = true;
        uint4 quad;
        for (int i = first_relayed; running && i < QUADS; i += gridDim.x * THREADS)
            if ((running = await(host_x + slot + i, quad, mailbox, alive)))
                poke(relay + slot + i, quad);
        for (int i = threadIdx.x; running && i < QUADS; i += THREADS)
            if ((running = await(relay + slot + i, quad, mailbox, alive))) x[i] = quad;
        if (!__syncthreads_and(running)) return;

        for (int task = TASKS - 1 - warp; task >= 0; task -= WARPS) {
            if (task < CACHED_TASKS)
                sum_task(cached, (float4*)x, task, partial);
            else
                sum_task(weights, (float4*)x, task, partial);
        }
        deliver(partial, host_y + frame % SLOTS * gridDim.x * ROW_STRIDE);

        // The host sent this frame, so every block is done with the one before.
        for (int i = first_relayed; i < QUADS; i += gridDim.x * THREADS)
            poke(relay + (frame - 1) % SLOTS * QUAD_STRIDE + i, {BLANK, BLANK, BLANK, BLANK});
        __threadfence();
    }
}
