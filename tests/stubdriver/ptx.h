// What translated PTX is built on. Every register is a u64 that holds a value's bits.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

struct Kernel {
  void (*entry)(void **arguments);
  u32 max_threads, shared_bytes, synchronizes;
  const u32 *parameter_bytes;  // ends in 0
};

// The thread that is running. Kernels run one at a time.
extern struct Place { u32 thread, tid[3], ntid[3], ctaid[3], nctaid[3]; } place;
extern char *shared_memory;
enum { SHARED_BYTES = 48 << 10 };

void fault(const char *problem);
void barrier(void);
u32 shuffle(u32 value, u32 lane);
u32 ballot(u32 vote);
// Adds this lane's share of a warp's product to `sums`. `words` are its four of A and its two of B, and
// `kind` is 'f' (f16), 'b' (bf16) or 't' (tf32).
void mma(char kind, f32 sums[4], const u32 words[6]);
// `a` and `b`, and for 'f' (fma) `c`, combined by `operation` and rounded as `mode` says: 'z', 'm' or 'p'.
f64 rounded(char operation, char mode, int bits, f64 a, f64 b, f64 c);
f32 from_f16(u16 bits);
u16 to_f16(f64 x), to_bf16(f64 x);

#define INLINE static inline __attribute__((always_inline))
#define PUN(From, To, x) ({ union { From from; To to; } pun = {(From)(x)}; pun.to; })
INLINE f32 from_f32(u32 bits) { return PUN(u32, f32, bits); }
INLINE f64 from_f64(u64 bits) { return PUN(u64, f64, bits); }
INLINE f32 from_bf16(u16 bits) { return from_f32((u32)bits << 16); }
INLINE u32 to_f32(f32 x) { return PUN(f32, u32, x); }
INLINE u64 to_f64(f64 x) { return PUN(f64, u64, x); }
INLINE u32 to_tf32(f32 x) { return x != x ? 0x7fffe000 : (to_f32(x) + 0x1000) & ~0x1fffu; }  // ties away from 0
INLINE u32 flushed(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }
INLINE f64 saturated(f64 x) { return x > 1 ? 1 : x > 0 ? x : 0; }
INLINE f64 least(f64 a, f64 b) { return a < b || b != b || (a == b && to_f64(a) >> 63) ? a : b; }
INLINE f64 most(f64 a, f64 b) { return -least(-a, -b); }

INLINE u64 aligned(u64 address, int bytes) {
  if (address % bytes) fault("misaligned address");
  return address;
}

INLINE u32 permute(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (int n = 0; n < 4; n++) {
    const u32 selector = selectors >> 4 * n, byte = ((u64)b << 32 | a) >> 8 * (selector & 7) & 255;
    result |= (selector & 8 ? byte / 128 * 255 : byte) << 8 * n;
  }
  return result;
}
