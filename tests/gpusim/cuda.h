// What NVRTC gives a kernel without any header, for g++. Like NVRTC, it offers no libc.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

struct SimDim { unsigned x, y, z; };
extern "C" {
extern struct SimRegisters { SimDim thread, block, block_size, grid_size; } sim_registers;
void sim_block_barrier();
unsigned long long sim_shuffle_xor(unsigned mask, unsigned long long bits, int step);
unsigned sim_ballot(unsigned mask, bool vote);
unsigned sim_atomic_min(unsigned *address, unsigned value);
}
#define threadIdx sim_registers.thread
#define blockIdx sim_registers.block
#define blockDim sim_registers.block_size
#define gridDim sim_registers.grid_size

static inline void __syncthreads() { sim_block_barrier(); }
static inline unsigned __ballot_sync(unsigned mask, int vote) { return sim_ballot(mask, vote); }
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline unsigned atomicMin(unsigned *address, unsigned value) { return sim_atomic_min(address, value); }

#define SIM_SHUFFLE(T)                                                \
  static inline T __shfl_xor_sync(unsigned mask, T value, int step) { \
    union { unsigned long long bits; T value; } pun = {0};            \
    pun.value = value;                                                \
    pun.bits = sim_shuffle_xor(mask, pun.bits, step);                 \
    return pun.value;                                                 \
  }
SIM_SHUFFLE(int) SIM_SHUFFLE(unsigned) SIM_SHUFFLE(long long) SIM_SHUFFLE(unsigned long long)
SIM_SHUFFLE(float) SIM_SHUFFLE(double)

extern "C" {
#define SIM_MATH1(name) float name##f(float) noexcept; double name(double) noexcept;
#define SIM_MATH2(name) float name##f(float, float) noexcept; double name(double, double) noexcept;
SIM_MATH1(fabs) SIM_MATH1(floor) SIM_MATH1(ceil) SIM_MATH1(rint) SIM_MATH1(sqrt) SIM_MATH1(exp)
SIM_MATH1(expm1) SIM_MATH1(log) SIM_MATH1(log1p) SIM_MATH1(tanh) SIM_MATH1(erf) SIM_MATH1(sin)
SIM_MATH1(cos) SIM_MATH2(pow) SIM_MATH2(fmod) SIM_MATH2(atan2)
float fmaf(float, float, float) noexcept;
double fma(double, double, double) noexcept;
}

// Each kernel gets an entry that unpacks its arguments, and a list of their widths, both deduced
// from its real signature. Arguments arrive in slots of 8 bytes.
template <int... N> struct SimSequence {};
template <class... Args, int... N>
__attribute__((no_sanitize("thread"))) void sim_call(void (*kernel)(Args...), const char *slots, SimSequence<N...>) {
  kernel(*(const Args *)(slots + 8 * N)...);
}
template <class... Args>
__attribute__((no_sanitize("thread"))) void sim_enter(void (*kernel)(Args...), const char *slots) {
  sim_call(kernel, slots, SimSequence<__integer_pack(sizeof...(Args))...>());
}
template <class T> constexpr int sim_width = sizeof(T);
template <class T> constexpr int sim_width<T *> = -8;  // negative marks a pointer
template <class... Args> const int *sim_widths(void (*)(Args...)) {
  static const int widths[] = {sim_width<Args>..., 0};
  return widths;
}
#define SIM_KERNEL(name)                                                       \
  extern "C" void name##_enter(const char *slots) { sim_enter(name, slots); } \
  extern "C" const int *name##_widths() { return sim_widths(name); }

// The module's constants and code come first, and then its __shared__ arrays.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
extern "C" __attribute__((no_sanitize("thread"))) void sim_image(char **bounds) {
  bounds[0] = __ehdr_start, bounds[1] = __bss_start, bounds[2] = _end;
}
